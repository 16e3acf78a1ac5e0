#include "rules/value/ip.h"

#include <arpa/inet.h>

#include "rules/value/quantity.h"
#include "util/simd.h"
#include "util/text.h"

static const unsigned char V4_PREFIX[12] = { [10] = 0xff, [11] = 0xff };

bool ps_ip_is_v4(const struct ip *ip)
{
	return !memcmp(ip->bytes, V4_PREFIX, sizeof(V4_PREFIX));
}

/* A pattern such as 10.1.* needs this for every request, and inet_ntop's printf takes as long as a decision. */
static const char *format_v4(const unsigned char *parts, char *buffer)
{
	char *out = buffer;
	for (size_t i = 0; i < V4_BYTES; i++) {
		if (parts[i] >= 100)
			*out++ = (char)('0' + parts[i] / 100);
		if (parts[i] >= 10)
			*out++ = (char)('0' + parts[i] / 10 % 10);
		*out++ = (char)('0' + parts[i] % 10);
		*out++ = '.';
	}
	out[-1] = '\0';
	return buffer;
}

const char *ps_ip_format(const struct ip *ip, char buffer[IP_TEXT_SIZE])
{
	return ps_ip_is_v4(ip) ? format_v4(ip->bytes + sizeof(V4_PREFIX), buffer)
	                       : inet_ntop(AF_INET6, ip->bytes, buffer, IP_TEXT_SIZE);
}

/* The masks have a bit for each byte of a text that is a dot, a digit or a zero.
 * Returns: whether the text is four numbers from 0 to 999 with dots between them and no leading zeros. */
static bool has_four_parts(size_t length, unsigned dots, unsigned digits, unsigned zeros)
{
	const unsigned later_dots = dots & (dots - 1), last_dot = later_dots & (later_dots - 1);
	const unsigned starts = dots << 1 | 1, pairs = digits & digits >> 1;
	return (dots | digits) == (1U << length) - 1 && last_dot && !(last_dot & (last_dot - 1)) &&
	       !(starts & (~digits | (zeros & pairs))) && !(pairs & pairs >> 2);
}

/* As inet_pton, but with no branch on how many digits a part has, which would be mispredicted for most addresses. */
static bool parse_v4(struct penstock_text text, struct ip *ip)
{
	if (text.length >= sizeof("255.255.255.255"))
		return false;
	const byte_block block = text_block(text, 0), figures = block & 0x0f;
	const unsigned dots = block_bits(block == '.');
	if (!has_four_parts(text.length, dots, block_bits((block > '0' - 1) & (block < '9' + 1)),
	                    block_bits(block == '0')))
		return false;
	uint64_t address = 0;
	unsigned ends = dots | 1U << text.length;
#pragma GCC unroll 4
	for (size_t part = 0, start = 0; part < V4_BYTES; part++, start = first_bit(ends) + 1, ends &= ends - 1) {
		/* Shift the hundreds, tens and units into the three high bytes. The multiplication below then
		 * weights them and adds them up in the highest. */
		const uint32_t places = (uint32_t)half_word_at((const char *)&figures + start)
		                        << 8 * (4 + start - first_bit(ends));
		if (__builtin_bswap32(places) > 0x020505)
			return false;
		address |= (uint64_t)(places * (100 << 16 | 10 << 8 | 1) >> 24) << 8 * part;
	}
	const byte_block bytes = block_of_words(0, UINT64_C(0xffff0000) | address << 32);
	memcpy(ip->bytes, &bytes, sizeof(bytes));
	return true;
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

NOINLINE static bool parse_with_port(struct penstock_text text, struct ip *ip)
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
	return parse_v4(text, ip) || parse_with_port(text, ip);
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
