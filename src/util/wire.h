/* The fields of binary formats, such as tickets, the state file and Redis's values. Numbers are little-endian. A varint
 * has seven bits in each byte, and the high bit set in all but the last. */
#pragma once

#include "util/arithmetic.h"
#include "util/text.h"

#define VARINT_BYTES_MAX 10

/* The writers return the end of what they wrote. */
static inline void *wire_put(void *out, uint64_t value, size_t size)
{
	unsigned char *at = out;
	for (size_t i = 0; i < size; i++, value >>= 8)
		*at++ = (unsigned char)value;
	return at;
}

static inline char *wire_put_varint(char *out, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		*out++ = (char)(number | 0x80);
	*out++ = (char)number;
	return out;
}

/* For bytes that are known to be there. */
static inline uint128 wire_get(const void *bytes, size_t size)
{
	uint128 value = 0;
	while (size--)
		value = value << 8 | ((const unsigned char *)bytes)[size];
	return value;
}

/* Reading past the end gives nothing and sets `failed`, so a run of reads needs one check. */
struct wire_reader {
	struct penstock_text rest;
	bool failed;
};

static inline struct penstock_text wire_bytes(struct wire_reader *wire, size_t size)
{
	wire->failed |= size > wire->rest.length;
	const struct penstock_text bytes = text_head(wire->rest, wire->failed ? 0 : size);
	wire->rest = text_from(wire->rest, bytes.length);
	return bytes;
}

static inline uint64_t wire_take(struct wire_reader *wire, size_t size)
{
	const struct penstock_text bytes = wire_bytes(wire, size);
	return (uint64_t)wire_get(bytes.bytes, bytes.length);
}

static inline uint64_t wire_take_varint(struct wire_reader *wire)
{
	uint64_t number = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		const uint64_t byte = wire_take(wire, 1);
		number |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			return number;
	}
	wire->failed = true;
	return 0;
}
