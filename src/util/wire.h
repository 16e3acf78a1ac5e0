/* Little-endian fields of binary formats, such as tickets and the state file. */
#pragma once

#include "util/text.h"

/* Returns: the end of what was written. */
static inline char *wire_put(char *out, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++, value >>= 8)
		*out++ = (char)(value & 0xff);
	return out;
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
	uint64_t value = 0;
	for (size_t i = bytes.length; i--;)
		value = value << 8 | (unsigned char)bytes.bytes[i];
	return value;
}
