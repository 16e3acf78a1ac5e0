/* The rate and capacity that a limit with a ramp or a warm-up has at one moment. Both rise in 100 steps, and the steps
 * never go above the straight line from the starting rate to the full one. */
#pragma once

#include "core/algorithm/limit.h"

struct rate_step {
	uint64_t drain;         /* ticks per nanosecond */
	uint64_t capacity;      /* as a cost */
	uint64_t ramp_capacity; /* the capacity if the key were warm */
	int64_t lasts_ns;       /* until the next step; INT64_MAX after the last */
};

static inline int64_t step_number_at(int64_t progress_ns, int64_t span_ns)
{
	if (progress_ns >= span_ns)
		return RATE_STEPS;
	return later(progress_ns, 0) * RATE_STEPS < span_ns ? 0 : progress_ns * RATE_STEPS / span_ns;
}

static inline int64_t step_start_ns(int64_t number, int64_t span_ns)
{
	return (number * span_ns + RATE_STEPS - 1) / RATE_STEPS;
}

static inline int64_t time_to_next_step(int64_t number, int64_t progress_ns, int64_t span_ns)
{
	return number == RATE_STEPS ? INT64_MAX : step_start_ns(number + 1, span_ns) - progress_ns;
}

static inline bool ramp_is_over(const struct limit *limit, int64_t unix_ns)
{
	return !limit->ramp_over_ns || unix_ns - limit->ramp_start_ns >= limit->ramp_over_ns;
}

static inline struct rate_step ramp_step_at(const struct limit *limit, int64_t unix_ns)
{
	if (ramp_is_over(limit, unix_ns))
		return (struct rate_step){ limit->rate.drain, limit->capacity, limit->capacity, INT64_MAX };
	const int64_t progress_ns = unix_ns - limit->ramp_start_ns;
	const int64_t number = step_number_at(progress_ns, limit->ramp_over_ns);
	const uint64_t rise = (limit->rate.drain - limit->ramp_from_drain) / RATE_STEPS;
	const uint64_t drain = limit->ramp_from_drain + rise * (uint64_t)number;
	const uint64_t share = scale_down(limit->capacity, drain, limit->rate.drain);
	/* A bucket with a capacity of 0 would admit nothing at any rate, so it keeps at least 1. A window's count may
	 * be 0. */
	const uint64_t capacity = limit_is_bucket(limit) && drain ? greatest(share, 1) : share;
	return (struct rate_step){ drain, capacity, capacity,
		                   time_to_next_step(number, progress_ns, limit->ramp_over_ns) };
}

/* warmth_ns: from 0 (cold) to the limit's warmup_ns. It rises with time, or falls if `cooling`. */
static inline struct rate_step rate_step_at(const struct limit *limit, int64_t unix_ns, int64_t warmth_ns, bool cooling)
{
	struct rate_step step = ramp_step_at(limit, unix_ns);
	if (!limit->warmup_ns || (warmth_ns >= limit->warmup_ns && !cooling))
		return step;
	const int64_t number = step_number_at(warmth_ns, limit->warmup_ns);
	const uint64_t whole = (uint64_t)RATE_STEPS * limit->cold_factor;
	const uint64_t part = RATE_STEPS + (limit->cold_factor - 1) * (uint64_t)number;
	step.drain = step.drain / whole * part;

	/* A leaky bucket's capacity is its queue, which scales with the rate. A token bucket's is its burst, and a cold
	 * key gets no burst. */
	const uint64_t share = limit->rate.leaky ? scale_down(step.capacity, part, whole)
	                                         : scale_down(step.capacity, (uint64_t)number, RATE_STEPS);
	step.capacity = least(step.capacity, greatest(share, 1));

	if (!cooling)
		step.lasts_ns = earlier(step.lasts_ns, time_to_next_step(number, warmth_ns, limit->warmup_ns));
	else if (number)
		step.lasts_ns = earlier(step.lasts_ns, warmth_ns - step_start_ns(number, limit->warmup_ns) + 1);
	return step;
}

/* The part of a step's `capacity` that a request may use. Its headroom shrinks in proportion to the capacity. */
static inline uint64_t usable_capacity(const struct limit *limit, uint64_t capacity,
                                       const struct limit_request *request)
{
	if (!request->headroom)
		return capacity;
	return capacity - scale_down(least(request->headroom, limit->capacity), capacity, limit->capacity);
}
