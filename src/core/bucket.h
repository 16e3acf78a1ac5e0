/* The token bucket and the leaky bucket at a constant rate. They share a level and differ in who waits. */
#pragma once

#include "core/limit.h"

/* All zeros is an empty bucket. level_high is stored only if the flow is wide. */
struct KEY_STATE bucket {
	int64_t at_ns; /* when the level was measured: the key's own time, which never runs backwards */
	uint64_t level_low;
	uint64_t level_high;
};

static inline uint128 bucket_stored_level(const struct flow *flow, const struct bucket *bucket)
{
	return flow->wide ? (uint128)bucket->level_high << 64 | bucket->level_low : bucket->level_low;
}

static inline void bucket_store_level(const struct flow *flow, struct bucket *bucket, uint128 level)
{
	bucket->level_low = (uint64_t)level;
	if (flow->wide)
		bucket->level_high = (uint64_t)(level >> 64);
}

/* Arithmetic on ticks that a bucket could store. For a narrow flow it is done in 64 bits, in a third of the code. */

static inline uint128 flow_minus(const struct flow *flow, uint128 ticks, uint128 other)
{
	return flow->wide ? wide_excess(ticks, other) : excess((uint64_t)ticks, (uint64_t)other);
}

/* ticks - count * step, or 0. */
static inline uint128 flow_minus_steps(const struct flow *flow, uint128 ticks, uint64_t count, uint64_t step)
{
	return flow->wide ? wide_excess(ticks, (uint128)count * step)
	                  : excess((uint64_t)ticks, capped_product(count, step));
}

/* ticks + cost * unit, for a cost that the bucket has room for. */
static inline uint128 flow_plus_cost(const struct flow *flow, uint128 ticks, uint64_t cost)
{
	return flow->wide ? ticks + (uint128)cost * flow->unit : (uint64_t)ticks + cost * flow->unit;
}

static inline bool flow_is_above(const struct flow *flow, uint128 ticks, uint128 other)
{
	return flow->wide ? ticks > other : (uint64_t)ticks > (uint64_t)other;
}

/* The cost that `ticks` hold, rounded down. */
static inline uint64_t flow_cost(const struct flow *flow, uint128 ticks)
{
	return flow->wide ? divide_down(ticks, flow->unit) : (uint64_t)ticks / flow->unit;
}

/* Rounded up, so that nobody goes early. */
static inline int64_t flow_drain_time(const struct flow *flow, uint128 ticks)
{
	return (int64_t)(flow->wide ? divide_up(ticks, flow->drain) : divide_up((uint64_t)ticks, flow->drain));
}

static inline uint128 bucket_level(const struct flow *flow, const struct bucket *bucket, int64_t now_ns)
{
	const uint64_t elapsed_ns = (uint64_t)later(now_ns, bucket->at_ns) - (uint64_t)bucket->at_ns;
	return flow_minus_steps(flow, bucket_stored_level(flow, bucket), elapsed_ns, flow->drain);
}

/* The verdict for a request that fits after fits_in_ns, and whose turn to go comes after turn_in_ns. */
static inline struct penstock_decision bucket_verdict(int64_t fits_in_ns, int64_t turn_in_ns, int64_t max_wait_ns,
                                                      uint64_t remaining)
{
	const int64_t retry_after_ns = later(fits_in_ns, turn_in_ns - max_wait_ns);
	return retry_after_ns > 0 ? decision_deny(remaining, retry_after_ns) : decision_allow(remaining, turn_in_ns);
}

/* Where max_wait is what bounds a leaky bucket's queue, the headroom is kept out of that wait as well. */
static inline int64_t leaky_max_wait(const struct ask *ask, uint64_t capacity)
{
	if (!ask->headroom || ask->max_wait_ns == INT64_MAX)
		return ask->max_wait_ns;
	return (int64_t)scale_down((uint64_t)ask->max_wait_ns, excess(capacity, ask->headroom), capacity);
}

/* `room` is the ticks that apply to this request, which must hold its cost. */
static inline bool bucket_goes_at_once(const struct flow *flow, uint128 level, uint128 room, uint64_t cost)
{
	return !flow_is_above(flow, level, flow->leaky ? 0 : room - flow_plus_cost(flow, 0, cost));
}

/* `capacity` is the flow's, as a cost. `remaining` is what fits before this request is charged. */
static inline struct penstock_decision bucket_check(const struct flow *flow, uint64_t capacity,
                                                    const struct bucket *bucket, const struct ask *ask)
{
	const uint128 level = bucket_level(flow, bucket, ask->now.monotonic_ns);
	const uint128 room = flow_minus_steps(flow, flow->capacity, ask->headroom, flow->unit);
	const uint64_t remaining = flow_cost(flow, flow_minus(flow, room, level));
	if (ask_can_never_fit(ask, capacity))
		return decision_never(remaining);

	if (LIKELY(bucket_goes_at_once(flow, level, room, ask->cost)))
		return decision_allow(remaining, 0);
	const int64_t fits_in_ns =
	        flow_drain_time(flow, flow_minus(flow, level, room - flow_plus_cost(flow, 0, ask->cost)));
	const struct penstock_decision decision = flow->leaky
	                                                  ? bucket_verdict(fits_in_ns, flow_drain_time(flow, level),
	                                                                   leaky_max_wait(ask, capacity), remaining)
	                                                  : bucket_verdict(0, fits_in_ns, ask->max_wait_ns, remaining);
	return decision_delayed(decision, later(bucket->at_ns - ask->now.monotonic_ns, 0));
}

static inline void bucket_charge(const struct flow *flow, struct bucket *bucket, const struct ask *ask)
{
	const int64_t now_ns = ask->now.monotonic_ns;
	bucket_store_level(flow, bucket, flow_plus_cost(flow, bucket_level(flow, bucket, now_ns), ask->cost));
	bucket->at_ns = later(bucket->at_ns, now_ns);
}

static inline int64_t bucket_empty_at(const struct flow *flow, const struct bucket *bucket)
{
	const uint128 level = bucket_stored_level(flow, bucket);
	if (!flow->drain)
		return level ? INT64_MAX : bucket->at_ns;
	return bucket->at_ns + flow_drain_time(flow, level);
}

/* Tells rates apart, since a mark's times mean nothing at another rate. */
static inline uint64_t flow_tag(const struct flow *flow)
{
	return flow->unit * 0x9e3779b97f4a7c15 + flow->drain;
}

static inline struct penstock_mark bucket_mark(const struct flow *flow, const struct bucket *bucket, int64_t due_ns)
{
	return (struct penstock_mark){ .charged_ns = bucket->at_ns,
		                       .due_ns = later(bucket->at_ns, due_ns),
		                       .ends_ns = bucket_empty_at(flow, bucket),
		                       .rate_tag = flow_tag(flow) };
}
