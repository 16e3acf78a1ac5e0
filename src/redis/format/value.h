/* A key's value in Redis. Integers are little-endian, and times are Unix microseconds on Redis's clock.
 *
 *   tag     1 byte   the format's version (1) times 16, plus the algorithm, plus 8 for a long bucket
 *   time    7 bytes  buckets and sliding windows: the key's own time. Fixed windows: when the window ends.
 *                    Totals: when the open charges lapse
 *   amount  7 bytes  a short bucket's level, below 2^52 steps of value_grain() ticks; a long bucket's
 *                    stored_change_field(); or what a window holds, or what is used of a total
 *   params  1 byte of length, then numbers: as much of the limit as it takes to bring the key up to date
 *   tail    a long bucket: numbers for the level, the warmth, and nanoseconds from `time` until it is no longer queued
 *           and no longer busy. A sliding window: records of a time and an amount, 7 bytes each, oldest first.
 *           A fixed window that has been topped up: its credit, in 7 bytes. A total: the amount added, the amount
 *           open, and when it was last unused, 7 bytes each
 *
 * A number is one byte that counts its bytes, then those bytes; in a tail the highest may be zeros. A window's
 * parameters are its period, and a total has none. A bucket's are its unit, drain and capacity; with a warm-up or a
 * ramp also the warm-up and the cold factor; and with a ramp also its length, its start in seconds and nanoseconds, and
 * its first drain. Because a value carries its parameters, a node with another limit for the key can convert it. A
 * value with an unknown tag is never overwritten. */
#pragma once

#include "core/algorithm/algorithm.h"
#include "util/wire.h"

#define VALUE_VERSION 1
#define VALUE_LONG 8
#define VALUE_SHORT_LEVELS (UINT64_C(1) << 52)
#define FIELD_BYTES 7
#define VALUE_HEADER_BYTES 16
#define VALUE_RECORD_BYTES (2 * (size_t)FIELD_BYTES)
#define WINDOW_GRACE_MS 1000 /* a fixed window's key is kept this long after its end, until all nodes know of it */
#define NS_PER_US 1000

/* By how much a call can lengthen a value: a header, parameters, and a long bucket's tail or one more record. */
#define VALUE_GROWTH_MAX 160

/* The longest value: a sliding window with all the records that it can have. */
#define VALUE_BYTES_MAX (VALUE_GROWTH_MAX + (PENSTOCK_SLOTS_MAX + 1) * VALUE_RECORD_BYTES)

static inline unsigned char value_tag(enum penstock_algorithm algorithm)
{
	return (unsigned char)(VALUE_VERSION << 4 | algorithm);
}

/* The unit of a short bucket's level, in ticks. Redis's clock moves by microseconds, so where that helps a level to fit
 * in a double, it is kept in thousands. */
static inline uint64_t value_grain(const struct bucket_rate *rate)
{
	return rate->capacity >> 50 && rate->unit % NS_PER_US == 0 ? NS_PER_US : 1;
}

/* The writers return the end of what they wrote. */
static inline unsigned char *put_field(unsigned char *out, uint64_t value)
{
	return wire_put(out, value, FIELD_BYTES);
}

static inline unsigned char *put_time(unsigned char *out, int64_t ns)
{
	return put_field(out, (uint64_t)ns / NS_PER_US);
}

unsigned char *ps_put_number(unsigned char *out, uint64_t value);

/* Write a limit's parameters after their length. The second function writes a bucket's, which also describe a window's
 * ramp. */
unsigned char *ps_put_params(unsigned char *out, const struct limit *limit);
unsigned char *ps_put_rate_params(unsigned char *out, const struct limit *limit);

/* A refund assumes the rate that its charge was made at, which is wrong if the bucket has had another in between. So a
 * bucket whose rate has changed records this, in the long layout, until the earlier charges have drained. */
struct rate_change {
	int64_t until_ms;
	bool repeated; /* it changed again before then, so it may be back at an earlier rate */
};

/* A stored value, decoded for the core's functions. */
struct stored_value {
	bool exists;
	struct limit limit; /* as far as the stored parameters tell */
	union state *state;
	struct rate_change change;
};

/* For a bucket. Returns: 0 once the key's own time is past the change's. */
static inline uint64_t stored_change_field(const struct stored_value *stored)
{
	const struct rate_change change = stored->change;
	const bool matters = stored->state->bucket.at_ns / PENSTOCK_MILLISECOND < change.until_ms;
	return matters ? 2 * (uint64_t)change.until_ms + change.repeated : 0;
}

/* The bytes that `state` needs for a value of this length, if `charges` more are made. A multiple of 16. */
size_t ps_stored_bytes(size_t length, size_t charges);

/* A length of 0 is a new key. Returns: false if the value is not of this version and algorithm, or is damaged. */
bool ps_stored_read(struct stored_value *stored, enum penstock_algorithm algorithm, const void *value, size_t length,
                    size_t charges);

/* Converts the key's state to `limit`, as the script does before it checks a request. Returns: whether the key was
 * stored with other parameters. */
bool ps_stored_set_limit(struct stored_value *stored, const struct limit *limit, struct moment now);

/* As ps_algorithm_refund, for a key that exists, under the limit that it has. */
void ps_stored_refund(struct stored_value *stored, const struct penstock_mark *mark, uint64_t amount,
                      struct moment now);

/* As ps_algorithm_adjust, under the limit that the key has. Returns: whether there was anything to do. */
bool ps_stored_adjust(struct stored_value *stored, enum penstock_operation operation, uint64_t amount,
                      const struct penstock_mark *mark, struct moment now);

/* Encodes the value as the script would. Returns: the length, which is 0 if the key does not exist. */
size_t ps_value_write(const struct stored_value *stored, unsigned char *value);

/* Returns: the Unix millisecond from which the key is as good as new, which is 1 or more. */
int64_t ps_value_expiry_ms(const struct stored_value *stored, int64_t now_ns);
