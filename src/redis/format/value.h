/* A key's value in Redis. Integers are little-endian, and times are Unix microseconds on Redis's clock.
 *
 *   tag     1 byte   the format's version (1) times 16, plus the algorithm, plus 8 for a long bucket
 *   time    7 bytes  buckets and sliding windows: the key's own time. Fixed windows: when the window ends
 *   amount  7 bytes  a short bucket's level, below 2^52 steps of state_grain() ticks; a long bucket's
 *                    stored_change_field(); or what a window holds
 *   terms   1 byte of length, then numbers: as much of the limit as it takes to bring the key up to date
 *   tail    a long bucket: numbers for the level, the warmth, and nanoseconds from `time` until it is no longer queued
 *           and no longer busy. A sliding window: records of a time and an amount, 7 bytes each, oldest first
 *
 * A number is one byte that counts its bytes, then those bytes; in a tail the highest may be zeros. A window's terms
 * are its period. A bucket's are its unit, drain and capacity; with a warm-up or a ramp also the warm-up and the cold
 * factor; and with a ramp also its length, its start in seconds and nanoseconds, and its first drain. Because a value
 * carries its terms, a node with another limit for the key can convert it. A value with an unknown tag is never
 * overwritten. */
#pragma once

#include "core/algorithm/algorithm.h"

#define STATE_VERSION 1
#define STATE_LONG 8
#define STATE_SHORT_LEVELS (UINT64_C(1) << 52)
#define STATE_FIELD_BYTES 7
#define STATE_HEADER_BYTES 16
#define STATE_RECORD_BYTES (2 * (size_t)STATE_FIELD_BYTES)
#define STATE_WINDOW_GRACE_MS 1000 /* a fixed window's key outlasts it, until every node knows that it has ended */
#define NS_PER_US 1000

static inline unsigned char state_tag(enum penstock_algorithm algorithm)
{
	return (unsigned char)(STATE_VERSION << 4 | algorithm);
}

/* Redis's clock moves by microseconds, so where it helps a level to fit in a double, it is kept in thousands. */
static inline uint64_t state_grain(const struct bucket_rate *rate)
{
	return rate->capacity >> 50 && rate->unit % NS_PER_US == 0 ? NS_PER_US : 1;
}

/* The writers return the end of what they wrote. */
static inline unsigned char *put_fixed(unsigned char *out, uint128 value, size_t size)
{
	for (size_t i = 0; i < size; i++, value >>= 8)
		*out++ = (unsigned char)value;
	return out;
}

static inline unsigned char *put_field(unsigned char *out, uint64_t value)
{
	return put_fixed(out, value, STATE_FIELD_BYTES);
}

static inline unsigned char *put_time(unsigned char *out, int64_t ns)
{
	return put_field(out, (uint64_t)ns / NS_PER_US);
}

static inline uint128 get_fixed(const unsigned char *in, size_t size)
{
	uint128 value = 0;
	while (size--)
		value = value << 8 | in[size];
	return value;
}

unsigned char *ps_put_number(unsigned char *out, uint64_t value);

/* With their length. The second form is a bucket's, which also describes a window's ramp. */
unsigned char *ps_put_terms(unsigned char *out, const struct limit *limit);
unsigned char *ps_put_flow_terms(unsigned char *out, const struct limit *limit);

/* A refund reckons with the rate that its charge was made at, which is wrong if the bucket has had another in between.
 * So a bucket whose rate has changed is kept, in the long form, until the charges from before have drained. */
struct rate_change {
	int64_t until_ms;
	bool repeated; /* it changed again before then, so it may be back at an earlier rate */
};

/* A value in the core's form. */
struct stored {
	bool exists;
	struct limit limit; /* as far as the terms tell */
	union state *state;
	struct rate_change change;
};

/* For a bucket. Returns: 0 once the key's own time is past the change's. */
static inline uint64_t stored_change_field(const struct stored *stored)
{
	const struct rate_change change = stored->change;
	const bool matters = stored->state->bucket.at_ns / PENSTOCK_MILLISECOND < change.until_ms;
	return matters ? 2 * (uint64_t)change.until_ms + change.repeated : 0;
}

/* The bytes that `state` needs for a value of this length, if `charges` more are made. A multiple of 16. */
size_t ps_stored_bytes(size_t length, size_t charges);

/* A length of 0 is a new key. Returns: false if the value is not of this version and algorithm, or is damaged. */
bool ps_stored_read(struct stored *stored, enum penstock_algorithm algorithm, const void *value, size_t length,
                    size_t charges);

/* Move the key to `limit`, as the script does before it judges. Returns: whether it had other terms. */
bool ps_stored_adopt(struct stored *stored, const struct limit *limit, struct moment now);

/* As ps_algorithm_refund, for a key that exists, under the limit that it has. */
void ps_stored_refund(struct stored *stored, const struct penstock_mark *mark, uint64_t amount, struct moment now);
