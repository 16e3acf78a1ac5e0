/* Reads the fields of stored values and of operations, from bytes that may be anything. After a failure `failed` stays
 * set, so a series of reads needs only one check. */
#pragma once

#include "redis/format/value.h"

struct decoder {
	const unsigned char *next, *end;
	bool failed;
};

static inline bool decoder_has_more(const struct decoder *decoder)
{
	return decoder->next < decoder->end && !decoder->failed;
}

static inline bool decoder_is_done(const struct decoder *decoder)
{
	return decoder->next == decoder->end && !decoder->failed;
}

/* Returns: 0 if the number is cut short or above `most`. */
static inline uint128 decode_fixed(struct decoder *decoder, size_t size, uint128 most)
{
	if (size > sizeof(uint128) || size > (size_t)(decoder->end - decoder->next)) {
		decoder->failed = true;
		return 0;
	}
	const uint128 value = wire_get(decoder->next, size);
	decoder->next += size;
	decoder->failed |= value > most;
	return value > most ? 0 : value;
}

static inline unsigned decode_byte(struct decoder *decoder, unsigned most)
{
	return (unsigned)decode_fixed(decoder, 1, most);
}

static inline uint128 decode_number(struct decoder *decoder, uint128 most)
{
	return decode_fixed(decoder, decode_byte(decoder, UINT8_MAX), most);
}

static inline int64_t decode_duration(struct decoder *decoder, int64_t most_ns)
{
	return (int64_t)decode_number(decoder, (uint64_t)most_ns);
}

/* A window may end a period after the last time. */
static inline int64_t decode_time(struct decoder *decoder)
{
	const int64_t most_us = (PENSTOCK_TIME_MAX + PENSTOCK_FIXED_PERIOD_MAX) / NS_PER_US;
	return (int64_t)decode_fixed(decoder, FIELD_BYTES, (uint64_t)most_us) * NS_PER_US;
}

static inline uint64_t decode_amount(struct decoder *decoder)
{
	return (uint64_t)decode_fixed(decoder, FIELD_BYTES, PENSTOCK_COUNT_MAX);
}

/* A byte of length, and that many bytes. */
static inline struct decoder decode_block(struct decoder *decoder)
{
	const size_t length = decode_byte(decoder, UINT8_MAX);
	decoder->failed |= length > (size_t)(decoder->end - decoder->next);
	const unsigned char *start = decoder->next;
	decoder->next += decoder->failed ? 0 : length;
	return (struct decoder){ start, decoder->next, decoder->failed };
}

/* The reverse of ps_put_params() and ps_put_rate_params(), into a limit that has only its algorithm set. They fail on
 * parameters that no valid limit has, since the core might divide by zero or never return on those. */
void ps_decode_params(struct decoder *decoder, struct limit *limit);
void ps_decode_rate_params(struct decoder *decoder, struct limit *limit);
