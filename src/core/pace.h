/* What a limit with a ramp or a warm-up allows for the moment. Each moves in 100 steps, never above its straight line.
 */
#pragma once

#include "core/limit.h"

struct pace {
	uint64_t drain;         /* ticks per nanosecond */
	uint64_t capacity;      /* as a cost */
	uint64_t ramp_capacity; /* the capacity if the key were warm */
	int64_t lasts_ns;       /* until the next step; INT64_MAX after the last */
};

static inline int64_t climb_step_at(int64_t progress_ns, int64_t span_ns)
{
	if (progress_ns >= span_ns)
		return CLIMB_STEPS;
	return later(progress_ns, 0) * CLIMB_STEPS < span_ns ? 0 : progress_ns * CLIMB_STEPS / span_ns;
}

static inline int64_t climb_step_starts(int64_t step, int64_t span_ns)
{
	return (step * span_ns + CLIMB_STEPS - 1) / CLIMB_STEPS;
}

static inline int64_t until_next_climb(int64_t step, int64_t progress_ns, int64_t span_ns)
{
	return step == CLIMB_STEPS ? INT64_MAX : climb_step_starts(step + 1, span_ns) - progress_ns;
}

static inline bool ramp_is_over(const struct limit *limit, int64_t unix_ns)
{
	return !limit->ramp_over_ns || unix_ns - limit->ramp_start_ns >= limit->ramp_over_ns;
}

static inline struct pace ramp_pace(const struct limit *limit, int64_t unix_ns)
{
	if (ramp_is_over(limit, unix_ns))
		return (struct pace){ limit->flow.drain, limit->capacity, limit->capacity, INT64_MAX };
	const int64_t progress_ns = unix_ns - limit->ramp_start_ns;
	const int64_t step = climb_step_at(progress_ns, limit->ramp_over_ns);
	const uint64_t rise = (limit->flow.drain - limit->ramp_from_drain) / CLIMB_STEPS;
	const uint64_t drain = limit->ramp_from_drain + rise * (uint64_t)step;
	const uint64_t share = scale_down(limit->capacity, drain, limit->flow.drain);
	/* A bucket that holds nothing passes nothing, however slow its rate; a window's count may well be 0. */
	const uint64_t capacity = limit_is_bucket(limit) && drain ? greatest(share, 1) : share;
	return (struct pace){ drain, capacity, capacity, until_next_climb(step, progress_ns, limit->ramp_over_ns) };
}

/* warmth_ns: from 0 (cold) to the limit's warmup_ns. It rises with time, or falls if `cooling`. */
static inline struct pace pace_at(const struct limit *limit, int64_t unix_ns, int64_t warmth_ns, bool cooling)
{
	struct pace pace = ramp_pace(limit, unix_ns);
	if (!limit->warmup_ns || (warmth_ns >= limit->warmup_ns && !cooling))
		return pace;
	const int64_t step = climb_step_at(warmth_ns, limit->warmup_ns);
	const uint64_t whole = (uint64_t)CLIMB_STEPS * limit->cold_factor;
	const uint64_t part = CLIMB_STEPS + (limit->cold_factor - 1) * (uint64_t)step;
	pace.drain = pace.drain / whole * part;

	/* A leaky bucket's capacity is its queue, which follows the rate. A token bucket's is a burst: none when cold.
	 */
	const uint64_t share = limit->flow.leaky ? scale_down(pace.capacity, part, whole)
	                                         : scale_down(pace.capacity, (uint64_t)step, CLIMB_STEPS);
	pace.capacity = least(pace.capacity, greatest(share, 1));

	if (!cooling)
		pace.lasts_ns = earlier(pace.lasts_ns, until_next_climb(step, warmth_ns, limit->warmup_ns));
	else if (step)
		pace.lasts_ns = earlier(pace.lasts_ns, warmth_ns - climb_step_starts(step, limit->warmup_ns) + 1);
	return pace;
}

/* What a request may use of `capacity`: its headroom shrinks in proportion. */
static inline uint64_t pace_room(const struct limit *limit, uint64_t capacity, const struct ask *ask)
{
	if (!ask->headroom)
		return capacity;
	return capacity - scale_down(least(ask->headroom, limit->capacity), capacity, limit->capacity);
}
