/* Values written as text. Each parser returns NULL, or a static phrase to follow the quoted text, such as
 * "is negative". Spaces around a value are ignored. */
#pragma once

#include "penstock/rules.h"

#define DECIMALS_MAX 18

uint64_t ps_power_of_ten(unsigned exponent);

/* 12, 12.50 or 1.25e3, exactly. The result has no more decimals than it needs. */
const char *ps_parse_amount(struct penstock_text text, struct penstock_amount *amount);

/* The amount in units of 10^-decimals, if that is whole and at most PENSTOCK_COUNT_MAX. */
const char *ps_amount_scale(struct penstock_amount amount, unsigned decimals, uint64_t *units);

/* Decimal seconds with no unit, such as a Unix time, up to PENSTOCK_TIME_MAX. Digits past the nanosecond are cut. */
const char *ps_parse_seconds(struct penstock_text text, int64_t *ns);

/* 250ms, 1.5s, 10min, 1h30m: ns, us, ms, s, m or min, h, d or day, week, month (30 days), year (365 days). */
const char *ps_parse_duration(struct penstock_text text, int64_t *ns);

/* 4096, 64KiB, 256MiB, 1.5GB. */
const char *ps_parse_size(struct penstock_text text, size_t *bytes);

enum calendar_unit {
	CALENDAR_NONE,
	CALENDAR_DAY,
	CALENDAR_WEEK,
	CALENDAR_MONTH,
};

struct rate {
	struct penstock_amount count; /* units is PENSTOCK_UNLIMITED for "unlimited" */
	int64_t period_ns;
	enum calendar_unit unit; /* if the period is one day, week or month by name */
};

/* 100/s, 7/3s, 1250.50/day, unlimited. */
const char *ps_parse_rate(struct penstock_text text, struct rate *rate);

/* ISO 8601, from 1970 to PENSTOCK_TIME_MAX: 2027-06-18T09:50:00.25+08:00. A space may stand for the T, and the seconds
 * or the whole time of day may be left out. With no offset, *has_offset is false and the time is read as UTC. */
const char *ps_parse_time(struct penstock_text text, int64_t *unix_ns, bool *has_offset);

/* 09:30 or 09:30:15, up to 24:00. */
const char *ps_parse_time_of_day(struct penstock_text text, int64_t *ns);

/* Days from 1970-01-01 to a date; month and day count from 1. */
int64_t ps_days_from_date(int year, int month, int day);

/* IPv4 is held as ::ffff:a.b.c.d, so both spellings are one address. */
struct ip {
	unsigned char bytes[16];
};

#define IP_V4_BITS 96 /* of that prefix */
#define V4_BYTES 4
#define IP_TEXT_SIZE 46

struct ip_range {
	struct ip first;
	unsigned bits; /* of the 128 */
};

/* With or without a port, brackets or a %zone. Returns: whether it is an address. */
bool ps_parse_ip(struct penstock_text text, struct ip *ip);

/* 10.0.0.0/8, 2001:db8::/32, or one address. */
const char *ps_parse_ip_range(struct penstock_text text, struct ip_range *range);

/* An IPv6 range such as ::/0 holds no IPv4 address. */
bool ps_ip_in_range(const struct ip *ip, const struct ip_range *range);
bool ps_ip_is_v4(const struct ip *ip);
const char *ps_ip_format(const struct ip *ip, char buffer[IP_TEXT_SIZE]);

/* The first address of the range of `bits` bits that holds ip. */
struct ip ps_ip_truncate(struct ip ip, unsigned bits);
