/* The algorithms for the common kinds of limit. With the shape as a constant, the compiler drops from the general code
 * all that the shape rules out, which is two thirds of a decision. */
#pragma once

#include "core/algorithm.h"

/* function(shape, ...), with the shape as a constant. */
#define CALL_IN_SHAPE(shape, function, ...)                                                                            \
	(LIKELY((shape) == SHAPE_TOKEN_BUCKET) ? function(SHAPE_TOKEN_BUCKET, __VA_ARGS__)                             \
	 : (shape) == SHAPE_LEAKY_BUCKET       ? function(SHAPE_LEAKY_BUCKET, __VA_ARGS__)                             \
	 : (shape) == SHAPE_SLIDING_WINDOW     ? function(SHAPE_SLIDING_WINDOW, __VA_ARGS__)                           \
	 : (shape) == SHAPE_FIXED_WINDOW       ? function(SHAPE_FIXED_WINDOW, __VA_ARGS__)                             \
	                                       : function(SHAPE_OTHER, __VA_ARGS__))

static inline bool shape_is_bucket(enum shape shape)
{
	return shape == SHAPE_TOKEN_BUCKET || shape == SHAPE_LEAKY_BUCKET;
}

/* An overdraft can take a bucket's level out of its limit's shape. */
static inline bool level_is_in_shape(const struct limit *limit, const union state *state)
{
	return LIKELY(!limit->flow.wide) || LIKELY(!state->bucket.level_high);
}

static inline enum shape state_shape(const struct limit *limit, const union state *state)
{
	return level_is_in_shape(limit, state) ? limit->shape : SHAPE_OTHER;
}

static inline int64_t shape_time(enum shape shape, struct moment now)
{
	return shape == SHAPE_FIXED_WINDOW ? now.unix_ns : now.monotonic_ns;
}

static inline struct flow shape_flow(enum shape shape, const struct limit *limit)
{
	const struct flow *flow = &limit->flow;
	return (struct flow){ flow->unit,
		              flow->drain,
		              (uint64_t)flow->capacity,
		              flow->max_wait_ns,
		              shape == SHAPE_OTHER ? flow->leaky : shape == SHAPE_LEAKY_BUCKET,
		              false };
}

/* The rest do as the functions of algorithm.h with the like names. */

static inline struct penstock_decision shape_check(enum shape shape, const struct limit *limit,
                                                   const union state *state, const struct ask *ask)
{
	if (shape == SHAPE_OTHER) {
		const struct ask passed_on = *ask; /* so that the other shapes can keep theirs in registers */
		return algorithm_check(limit, state, &passed_on);
	}
	const struct flow flow = shape_flow(shape, limit);
	if (shape_is_bucket(shape))
		return bucket_check(&flow, limit->capacity, &state->bucket, ask);
	return steady_window_check((enum penstock_algorithm)shape, limit, state, ask);
}

static inline bool shape_stores(enum shape shape, const struct limit *limit, const struct ask *ask)
{
	return shape == SHAPE_OTHER ? algorithm_stores(limit, ask) : LIKELY(ask->cost);
}

static inline struct penstock_decision shape_charge(enum shape shape, const struct limit *limit, union state *state,
                                                    const struct ask *ask, struct penstock_decision allowed)
{
	if (shape == SHAPE_OTHER) {
		const struct ask passed_on = *ask;
		return algorithm_charge(limit, state, &passed_on, allowed);
	}
	const struct flow flow = shape_flow(shape, limit);
	if (shape == SHAPE_FIXED_WINDOW)
		fixed_window_charge(limit, &state->fixed, ask->cost, ask->now.unix_ns);
	else if (shape == SHAPE_SLIDING_WINDOW)
		sliding_window_charge(limit, &state->sliding, ask->cost, ask->now.monotonic_ns);
	else
		bucket_charge(&flow, &state->bucket, ask);
	return decision_allow(excess(allowed.remaining, ask->cost), allowed.wait_ns);
}

/* Check and charge a request that costs something and can go ahead at once, by its shape's clock.
 * Returns: false, with nothing done, for any other. */
static inline bool shape_admit_at_once(enum shape shape, const struct limit *limit, union state *state, uint64_t cost,
                                       int64_t now_ns, uint64_t *remaining)
{
	const struct ask ask = { cost, 0, 0, { now_ns, now_ns } };
	if (UNLIKELY(cost - 1 >= limit->capacity))
		return false;
	if (!shape_is_bucket(shape)) {
		const struct penstock_decision decision =
		        window_check((enum penstock_algorithm)shape, limit, state, limit->capacity, cost, ask.now);
		if (UNLIKELY(decision.verdict != PENSTOCK_ALLOW))
			return false;
		*remaining = shape_charge(shape, limit, state, &ask, decision).remaining;
		return true;
	}
	if (!level_is_in_shape(limit, state) || UNLIKELY(now_ns < state->bucket.at_ns))
		return false;
	const struct flow flow = shape_flow(shape, limit);
	if (UNLIKELY(!bucket_goes_at_once(&flow, bucket_level(&flow, &state->bucket, now_ns), flow.capacity, cost)))
		return false;
	bucket_charge(&flow, &state->bucket, &ask);
	*remaining = flow_cost(&flow, flow.capacity - state->bucket.level_low);
	return true;
}

static inline void shape_note_refusal(enum shape shape, const struct limit *limit, union state *state,
                                      const struct ask *ask, struct penstock_decision refusal)
{
	const struct ask passed_on = *ask;
	if (shape == SHAPE_OTHER)
		algorithm_note_refusal(limit, state, &passed_on, refusal);
}

static inline struct penstock_mark shape_mark(enum shape shape, const struct limit *limit, const union state *state,
                                              const struct ask *ask, int64_t wait_ns)
{
	if (shape == SHAPE_OTHER)
		return algorithm_mark(limit, state, ask, wait_ns);
	const struct flow flow = shape_flow(shape, limit);
	if (shape_is_bucket(shape))
		return bucket_mark(&flow, &state->bucket, ask->now.monotonic_ns + wait_ns);
	return shape == SHAPE_FIXED_WINDOW ? fixed_window_mark(&state->fixed) : sliding_window_mark(&state->sliding);
}

static inline int64_t shape_refill_time(enum shape shape, const struct limit *limit, const union state *state,
                                        const struct ask *ask, uint64_t remaining)
{
	const struct flow flow = shape_flow(shape, limit);
	const struct ask one_more = refill_ask(&flow, ask, remaining);
	return shape_check(shape, limit, state, &one_more).retry_after_ns;
}
