/* IP addresses and ranges. */
#pragma once

#include "penstock/rules.h"

/* IPv4 is held as ::ffff:a.b.c.d, so both spellings are one address. */
struct ip {
	unsigned char bytes[16];
};

#define IP_V4_BITS 96 /* the length of the ::ffff: prefix */
#define V4_BYTES 4
#define IP_TEXT_SIZE 46

struct ip_range {
	struct ip first;
	unsigned bits; /* the prefix length, counted in the 128-bit form */
};

/* With or without a port, brackets or a %zone. Returns: whether it is an address. */
bool ps_parse_ip(struct penstock_text text, struct ip *ip);

/* 10.0.0.0/8, 2001:db8::/32, or one address. Returns: NULL, or a static phrase that says what is wrong. */
const char *ps_parse_ip_range(struct penstock_text text, struct ip_range *range);

/* An IPv6 range such as ::/0 holds no IPv4 address. */
bool ps_ip_in_range(const struct ip *ip, const struct ip_range *range);
bool ps_ip_is_v4(const struct ip *ip);
const char *ps_ip_format(const struct ip *ip, char buffer[IP_TEXT_SIZE]);

/* The first address of the range of `bits` bits that holds ip. */
struct ip ps_ip_truncate(struct ip ip, unsigned bits);

/* What counts as one client: an IPv4 address, or the /64 of an IPv6 one. */
static inline struct ip ip_client(struct ip ip)
{
	return ps_ip_is_v4(&ip) ? ip : ps_ip_truncate(ip, 64);
}
