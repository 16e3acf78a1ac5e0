#include <arpa/inet.h>

#include "rules/text.h"
#include "rules/values.h"
#include "rules/wide.h"

static const unsigned char V4_PREFIX[12] = { [10] = 0xff, [11] = 0xff };

bool ps_ip_is_v4(const struct ip *ip)
{
	return !memcmp(ip->bytes, V4_PREFIX, sizeof(V4_PREFIX));
}

const char *ps_ip_format(const struct ip *ip, char buffer[IP_TEXT_SIZE])
{
	return ps_ip_is_v4(ip) ? inet_ntop(AF_INET, ip->bytes + sizeof(V4_PREFIX), buffer, IP_TEXT_SIZE)
	                       : inet_ntop(AF_INET6, ip->bytes, buffer, IP_TEXT_SIZE);
}

/* As inet_pton, but with no branch on how many digits a part has, which would be mispredicted for most addresses. */
static bool parse_v4(struct penstock_text text, struct ip *ip)
{
	static const unsigned least_of[] = { 256, 0, 10, 100 }; /* by the count of digits */
	if (text.length < sizeof("0.0.0.0") - 1 || text.length >= sizeof("255.255.255.255"))
		return false;
	const byte_block block = text_block(text, 0);
	const unsigned dots = block_bits(block == '.'), digits = block_bits((block >= '0') & (block <= '9'));
	unsigned ends = dots | 1U << text.length;
	const unsigned inner_ends = dots & (dots - 1), last_dot = inner_ends & (inner_ends - 1);
	if ((ends | digits) != (2U << text.length) - 1 || !last_dot || last_dot & (last_dot - 1) ||
	    ends & (ends << 1 | 1) || digits & digits >> 1 & digits >> 2 & digits >> 3)
		return false;
	uint64_t address = 0;
	bool valid = true;
#pragma GCC unroll 4
	for (size_t part = 0, start = 0; part < V4_BYTES; part++, ends &= ends - 1) {
		const size_t count = first_bit(ends) - start;
		const uint32_t places = (uint32_t)(text_word(text, start) << 8 * (4 - count)) & 0x0f0f0f00;
		const uint64_t number = (places >> 8) * UINT64_C(0x640a01) >> 16 & 0xff, hundreds = places >> 8 & 0xff;
		address |= number << 8 * part;
		valid &= number >= least_of[count] && number >= 100 * hundreds;
		start += count + 1;
	}
	const byte_block bytes = block_of_words(0, UINT64_C(0xffff0000) | address << 32);
	memcpy(ip->bytes, &bytes, sizeof(bytes));
	return valid;
}

static bool parse_bare(struct penstock_text text, struct ip *ip)
{
	char copy[INET6_ADDRSTRLEN];
	if (parse_v4(text, ip))
		return true;
	if (!text.length || text.length >= sizeof(copy) || text_has(text, '\0'))
		return false;
	memcpy(copy, text.bytes, text.length);
	copy[text.length] = '\0';
	return inet_pton(AF_INET6, copy, ip->bytes) == 1;
}

OUT_OF_LINE static bool parse_dressed(struct penstock_text text, struct ip *ip)
{
	text = text_trim(text);
	struct penstock_text port = text;
	const struct penstock_text before_colon = text_cut(&port, ':');
	if (text_take(&text, '['))
		text = text_cut(&text, ']');
	else if (!text_has(port, ':'))
		return parse_bare(before_colon, ip);
	return parse_bare(text_cut(&text, '%'), ip);
}

bool ps_parse_ip(struct penstock_text text, struct ip *ip)
{
	return parse_v4(text, ip) || parse_dressed(text, ip);
}

static uint64_t leading_bits(unsigned count)
{
	return htobe64(count >= 64 ? UINT64_MAX : ~(UINT64_MAX >> count));
}

struct ip ps_ip_truncate(struct ip ip, unsigned bits)
{
	uint64_t words[2];
	memcpy(words, ip.bytes, sizeof(words));
	words[0] &= leading_bits(bits);
	words[1] &= leading_bits(bits > 64 ? bits - 64 : 0);
	memcpy(ip.bytes, words, sizeof(words));
	return ip;
}

const char *ps_parse_ip_range(struct penstock_text text, struct ip_range *range)
{
	const bool has_bits = text_has(text, '/');
	const struct penstock_text address = text_trim(text_cut(&text, '/'));
	if (!parse_bare(address, &range->first))
		return "is not an address or a range such as 192.0.2.0/24";
	const unsigned most = text_has(address, ':') ? 128 : 32;
	struct penstock_amount bits = { most, 0 };
	if (has_bits && (ps_parse_amount(text, &bits) || bits.decimals || bits.units > most))
		return most == 32 ? "needs a prefix length from 0 to 32" : "needs a prefix length from 0 to 128";
	range->bits = 128 - most + (unsigned)bits.units;
	range->first = ps_ip_truncate(range->first, range->bits);
	return NULL;
}

bool ps_ip_in_range(const struct ip *ip, const struct ip_range *range)
{
	if (range->bits < IP_V4_BITS && ps_ip_is_v4(ip))
		return false;
	const struct ip first = ps_ip_truncate(*ip, range->bits);
	return !memcmp(first.bytes, range->first.bytes, sizeof(first.bytes));
}
