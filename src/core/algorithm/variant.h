/* Specialised code for the common kinds of limit. Each function takes the variant as its first argument and is inlined.
 * When that is a constant, the compiler drops every branch that the variant rules out, which is two thirds of a
 * decision. */
#pragma once

#include "core/algorithm/algorithm.h"

/* Calls function(variant, ...) with the variant as a compile-time constant. */
#define CALL_VARIANT(variant, function, ...)                                                                           \
	(LIKELY((variant) == VARIANT_TOKEN_BUCKET) ? function(VARIANT_TOKEN_BUCKET, __VA_ARGS__)                       \
	 : (variant) == VARIANT_LEAKY_BUCKET       ? function(VARIANT_LEAKY_BUCKET, __VA_ARGS__)                       \
	 : (variant) == VARIANT_SLIDING_WINDOW     ? function(VARIANT_SLIDING_WINDOW, __VA_ARGS__)                     \
	 : (variant) == VARIANT_FIXED_WINDOW       ? function(VARIANT_FIXED_WINDOW, __VA_ARGS__)                       \
	                                           : function(VARIANT_GENERIC, __VA_ARGS__))

static inline bool variant_is_bucket(enum variant variant)
{
	return variant == VARIANT_TOKEN_BUCKET || variant == VARIANT_LEAKY_BUCKET;
}

/* An overdraft can take a bucket's level past 64 bits, which only the generic code handles. */
static inline bool level_fits_variant(const struct limit *limit, const union state *state)
{
	return LIKELY(!limit->rate.wide) || LIKELY(!state->bucket.level_high);
}

static inline enum variant state_variant(const struct limit *limit, const union state *state)
{
	return level_fits_variant(limit, state) ? limit->variant : VARIANT_GENERIC;
}

static inline int64_t variant_time(enum variant variant, struct moment now)
{
	return variant == VARIANT_FIXED_WINDOW ? now.unix_ns : now.monotonic_ns;
}

static inline struct bucket_rate variant_rate(enum variant variant, const struct limit *limit)
{
	const struct bucket_rate *rate = &limit->rate;
	return (struct bucket_rate){ rate->unit,
		                     rate->drain,
		                     (uint64_t)rate->capacity,
		                     rate->max_wait_ns,
		                     variant == VARIANT_GENERIC ? rate->leaky : variant == VARIANT_LEAKY_BUCKET,
		                     false };
}

/* The rest match the functions of algorithm.h that have similar names. */

static inline struct penstock_decision variant_check(enum variant variant, const struct limit *limit,
                                                     const union state *state, const struct limit_request *request)
{
	if (variant == VARIANT_GENERIC) {
		/* A copy, so that the other variants can keep their request in registers. */
		const struct limit_request passed_on = *request;
		return algorithm_check(limit, state, &passed_on);
	}
	const struct bucket_rate rate = variant_rate(variant, limit);
	if (variant_is_bucket(variant))
		return bucket_check(&rate, limit->capacity, &state->bucket, request);
	return steady_window_check((enum penstock_algorithm)variant, limit, state, request);
}

static inline bool variant_stores(enum variant variant, const struct limit *limit, const struct limit_request *request)
{
	return variant == VARIANT_GENERIC ? algorithm_stores(limit, request) : LIKELY(request->cost);
}

static inline struct penstock_decision variant_charge(enum variant variant, const struct limit *limit,
                                                      union state *state, const struct limit_request *request,
                                                      struct penstock_decision allowed)
{
	if (variant == VARIANT_GENERIC) {
		const struct limit_request passed_on = *request;
		return algorithm_charge(limit, state, &passed_on, allowed);
	}
	const struct bucket_rate rate = variant_rate(variant, limit);
	if (variant == VARIANT_FIXED_WINDOW)
		fixed_window_charge(limit, &state->fixed, request->cost, request->now.unix_ns);
	else if (variant == VARIANT_SLIDING_WINDOW)
		sliding_window_charge(limit, &state->sliding, request->cost, request->now.monotonic_ns);
	else
		bucket_charge(&rate, &state->bucket, request);
	return decision_allow(excess(allowed.remaining, request->cost), allowed.wait_ns);
}

/* The fastest path: checks and charges a request whose cost is above 0 and that need not wait. now_ns is from
 * variant_time().
 * Returns: false, with nothing changed, for any other request. */
static inline bool variant_admit_at_once(enum variant variant, const struct limit *limit, union state *state,
                                         uint64_t cost, int64_t now_ns, uint64_t *remaining)
{
	const struct limit_request request = { cost, 0, 0, { now_ns, now_ns } };
	if (UNLIKELY(cost - 1 >= limit->capacity))
		return false;
	if (!variant_is_bucket(variant)) {
		const struct penstock_decision decision = window_check((enum penstock_algorithm)variant, limit, state,
		                                                       limit->capacity, cost, request.now);
		if (UNLIKELY(decision.verdict != PENSTOCK_ALLOW))
			return false;
		*remaining = variant_charge(variant, limit, state, &request, decision).remaining;
		return true;
	}
	if (!level_fits_variant(limit, state) || UNLIKELY(now_ns < state->bucket.at_ns))
		return false;
	const struct bucket_rate rate = variant_rate(variant, limit);
	if (UNLIKELY(!bucket_goes_at_once(&rate, bucket_level(&rate, &state->bucket, now_ns), rate.capacity, cost)))
		return false;
	bucket_charge(&rate, &state->bucket, &request);
	*remaining = ticks_to_cost(&rate, rate.capacity - state->bucket.level_low);
	return true;
}

static inline void variant_note_refusal(enum variant variant, const struct limit *limit, union state *state,
                                        const struct limit_request *request, struct penstock_decision refusal)
{
	const struct limit_request passed_on = *request;
	if (variant == VARIANT_GENERIC)
		algorithm_note_refusal(limit, state, &passed_on, refusal);
}

static inline struct penstock_mark variant_mark(enum variant variant, const struct limit *limit,
                                                const union state *state, const struct limit_request *request,
                                                int64_t wait_ns)
{
	if (variant == VARIANT_GENERIC)
		return algorithm_mark(limit, state, request, wait_ns);
	const struct bucket_rate rate = variant_rate(variant, limit);
	if (variant_is_bucket(variant))
		return bucket_mark(&rate, &state->bucket, request->now.monotonic_ns + wait_ns);
	return variant == VARIANT_FIXED_WINDOW ? fixed_window_mark(&state->fixed)
	                                       : sliding_window_mark(&state->sliding);
}

static inline int64_t variant_refill_time(enum variant variant, const struct limit *limit, const union state *state,
                                          const struct limit_request *request, uint64_t remaining)
{
	if (variant == VARIANT_GENERIC) {
		const struct limit_request passed_on = *request;
		return algorithm_refill_time(limit, state, &passed_on, remaining);
	}
	const struct bucket_rate rate = variant_rate(variant, limit);
	const struct limit_request one_more = refill_request(&rate, request, remaining);
	return variant_check(variant, limit, state, &one_more).retry_after_ns;
}
