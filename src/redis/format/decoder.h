/* Reads the fields of values and asks, whatever the bytes are. A failure sticks, so a run of reads needs one check. */
#pragma once

#include "redis/format/value.h"

struct decoder {
	const unsigned char *next, *end;
	bool failed;
};

static inline bool reader_has_more(const struct decoder *reader)
{
	return reader->next < reader->end && !reader->failed;
}

static inline bool reader_is_done(const struct decoder *reader)
{
	return reader->next == reader->end && !reader->failed;
}

/* Returns: 0 if the number is cut short or above `most`. */
static inline uint128 take_fixed(struct decoder *reader, size_t size, uint128 most)
{
	if (size > sizeof(uint128) || size > (size_t)(reader->end - reader->next)) {
		reader->failed = true;
		return 0;
	}
	const uint128 value = get_fixed(reader->next, size);
	reader->next += size;
	reader->failed |= value > most;
	return value > most ? 0 : value;
}

static inline unsigned take_byte(struct decoder *reader, unsigned most)
{
	return (unsigned)take_fixed(reader, 1, most);
}

static inline uint128 take_number(struct decoder *reader, uint128 most)
{
	return take_fixed(reader, take_byte(reader, UINT8_MAX), most);
}

static inline int64_t take_span(struct decoder *reader, int64_t most_ns)
{
	return (int64_t)take_number(reader, (uint64_t)most_ns);
}

/* A window may end a period after the last time. */
static inline int64_t take_time(struct decoder *reader)
{
	const int64_t most_us = (PENSTOCK_TIME_MAX + PENSTOCK_PERIOD_MAX) / NS_PER_US;
	return (int64_t)take_fixed(reader, STATE_FIELD_BYTES, (uint64_t)most_us) * NS_PER_US;
}

static inline uint64_t take_amount(struct decoder *reader)
{
	return (uint64_t)take_fixed(reader, STATE_FIELD_BYTES, PENSTOCK_COUNT_MAX);
}

/* A byte of length, and that many bytes. */
static inline struct decoder take_block(struct decoder *reader)
{
	const size_t length = take_byte(reader, UINT8_MAX);
	reader->failed |= length > (size_t)(reader->end - reader->next);
	const unsigned char *start = reader->next;
	reader->next += reader->failed ? 0 : length;
	return (struct decoder){ start, reader->next, reader->failed };
}

/* The reverse of ps_put_terms and ps_put_flow_terms, into a limit that has only its algorithm. They fail on terms that
 * no valid limit has, since the core may divide by zero or never return on those. */
void ps_take_terms(struct decoder *reader, struct limit *limit);
void ps_take_flow_terms(struct decoder *reader, struct limit *limit);
