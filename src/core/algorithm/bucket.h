/* The token bucket and the leaky bucket at a constant rate. They share a level and differ in who waits. */
#pragma once

#include "core/algorithm/limit.h"

/* All zeros is an empty bucket. level_high is stored only if the rate is `wide`. */
struct KEY_STATE bucket {
	int64_t at_ns; /* when the level was measured: the key's own time, which never runs backwards */
	uint64_t level_low;
	uint64_t level_high;
};

static inline uint128 bucket_stored_level(const struct bucket_rate *rate, const struct bucket *bucket)
{
	return rate->wide ? (uint128)bucket->level_high << 64 | bucket->level_low : bucket->level_low;
}

static inline void bucket_store_level(const struct bucket_rate *rate, struct bucket *bucket, uint128 level)
{
	bucket->level_low = (uint64_t)level;
	if (rate->wide)
		bucket->level_high = (uint64_t)(level >> 64);
}

/* Arithmetic on ticks that a bucket could store. Unless the rate is `wide` it is done in 64 bits, in a third of the
 * code. */

static inline uint128 ticks_minus(const struct bucket_rate *rate, uint128 ticks, uint128 other)
{
	return rate->wide ? wide_excess(ticks, other) : excess((uint64_t)ticks, (uint64_t)other);
}

/* ticks - count * step, or 0. */
static inline uint128 ticks_minus_steps(const struct bucket_rate *rate, uint128 ticks, uint64_t count, uint64_t step)
{
	return rate->wide ? wide_excess(ticks, (uint128)count * step)
	                  : excess((uint64_t)ticks, capped_product(count, step));
}

/* ticks + cost * unit, for a cost that the bucket has room for. */
static inline uint128 ticks_plus_cost(const struct bucket_rate *rate, uint128 ticks, uint64_t cost)
{
	return rate->wide ? ticks + (uint128)cost * rate->unit : (uint64_t)ticks + cost * rate->unit;
}

static inline bool ticks_above(const struct bucket_rate *rate, uint128 ticks, uint128 other)
{
	return rate->wide ? ticks > other : (uint64_t)ticks > (uint64_t)other;
}

/* The cost that `ticks` hold, rounded down. */
static inline uint64_t ticks_to_cost(const struct bucket_rate *rate, uint128 ticks)
{
	return rate->wide ? divide_down(ticks, rate->unit) : (uint64_t)ticks / rate->unit;
}

/* Rounded up, so that nobody goes early. */
static inline int64_t ticks_drain_time(const struct bucket_rate *rate, uint128 ticks)
{
	return (int64_t)(rate->wide ? divide_up(ticks, rate->drain) : divide_up((uint64_t)ticks, rate->drain));
}

static inline uint128 bucket_level(const struct bucket_rate *rate, const struct bucket *bucket, int64_t now_ns)
{
	const uint64_t elapsed_ns = (uint64_t)later(now_ns, bucket->at_ns) - (uint64_t)bucket->at_ns;
	return ticks_minus_steps(rate, bucket_stored_level(rate, bucket), elapsed_ns, rate->drain);
}

/* The verdict for a request that fits after fits_in_ns, and whose turn to go comes after turn_in_ns. */
static inline struct penstock_decision bucket_verdict(int64_t fits_in_ns, int64_t turn_in_ns, int64_t max_wait_ns,
                                                      uint64_t remaining)
{
	const int64_t retry_after_ns = later(fits_in_ns, turn_in_ns - max_wait_ns);
	return retry_after_ns > 0 ? decision_deny(remaining, retry_after_ns) : decision_allow(remaining, turn_in_ns);
}

/* Where max_wait is what bounds a leaky bucket's queue, the headroom is kept out of that wait as well. */
static inline int64_t leaky_max_wait(const struct limit_request *request, uint64_t capacity)
{
	if (!request->headroom || request->max_wait_ns == INT64_MAX)
		return request->max_wait_ns;
	return (int64_t)scale_down((uint64_t)request->max_wait_ns, excess(capacity, request->headroom), capacity);
}

/* `room` is the capacity that this request may use, in ticks. It must be at least the cost. */
static inline bool bucket_goes_at_once(const struct bucket_rate *rate, uint128 level, uint128 room, uint64_t cost)
{
	return !ticks_above(rate, level, rate->leaky ? 0 : room - ticks_plus_cost(rate, 0, cost));
}

/* `capacity` is the bucket's, as a cost. The decision's `remaining` is what fits before this request is charged. */
static inline struct penstock_decision bucket_check(const struct bucket_rate *rate, uint64_t capacity,
                                                    const struct bucket *bucket, const struct limit_request *request)
{
	const uint128 level = bucket_level(rate, bucket, request->now.monotonic_ns);
	const uint128 room = ticks_minus_steps(rate, rate->capacity, request->headroom, rate->unit);
	const uint64_t remaining = ticks_to_cost(rate, ticks_minus(rate, room, level));
	if (request_can_never_fit(request, capacity))
		return decision_never(remaining);

	if (LIKELY(bucket_goes_at_once(rate, level, room, request->cost)))
		return decision_allow(remaining, 0);
	const int64_t fits_in_ns =
	        ticks_drain_time(rate, ticks_minus(rate, level, room - ticks_plus_cost(rate, 0, request->cost)));
	const struct penstock_decision decision =
	        rate->leaky ? bucket_verdict(fits_in_ns, ticks_drain_time(rate, level),
	                                     leaky_max_wait(request, capacity), remaining)
	                    : bucket_verdict(0, fits_in_ns, request->max_wait_ns, remaining);
	return decision_delayed(decision, later(bucket->at_ns - request->now.monotonic_ns, 0));
}

static inline void bucket_charge(const struct bucket_rate *rate, struct bucket *bucket,
                                 const struct limit_request *request)
{
	const int64_t now_ns = request->now.monotonic_ns;
	bucket_store_level(rate, bucket, ticks_plus_cost(rate, bucket_level(rate, bucket, now_ns), request->cost));
	bucket->at_ns = later(bucket->at_ns, now_ns);
}

static inline int64_t bucket_empty_at(const struct bucket_rate *rate, const struct bucket *bucket)
{
	const uint128 level = bucket_stored_level(rate, bucket);
	if (!rate->drain)
		return level ? INT64_MAX : bucket->at_ns;
	return bucket->at_ns + ticks_drain_time(rate, level);
}

/* Tells rates apart, since a mark's times mean nothing at another rate. */
static inline uint64_t rate_tag_of(const struct bucket_rate *rate)
{
	return rate->unit * 0x9e3779b97f4a7c15 + rate->drain;
}

static inline struct penstock_mark bucket_mark(const struct bucket_rate *rate, const struct bucket *bucket,
                                               int64_t due_ns)
{
	return (struct penstock_mark){ .charged_ns = bucket->at_ns,
		                       .due_ns = later(bucket->at_ns, due_ns),
		                       .ends_ns = bucket_empty_at(rate, bucket),
		                       .rate_tag = rate_tag_of(rate) };
}
