/* The four algorithms behind one set of pure functions: a limit, a key's state and the time come in as arguments. */
#pragma once

#include "core/climbing_bucket.h"
#include "core/fixed_window.h"
#include "core/sliding_window.h"

/* Only the first algorithm_state_bytes() exist, and a sliding window goes on past the end. All zeros is a new key. */
union KEY_STATE state {
	struct bucket bucket;
	struct climbing_bucket climbing;
	struct sliding_window sliding;
	struct fixed_window fixed;
};

static inline size_t algorithm_state_bytes(const struct limit *limit)
{
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_bytes(limit);
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return sizeof(struct fixed_window);
	if (limit->climbs)
		return sizeof(struct climbing_bucket);
	return limit->flow.wide ? sizeof(struct bucket) : offsetof(struct bucket, level_high);
}

/* The time on the clock that this algorithm follows. */
static inline int64_t algorithm_time(enum penstock_algorithm algorithm, struct moment now)
{
	return algorithm == PENSTOCK_FIXED_WINDOW ? now.unix_ns : now.monotonic_ns;
}

static inline struct penstock_decision window_check(enum penstock_algorithm algorithm, const struct limit *limit,
                                                    const union state *state, uint64_t room, uint64_t cost,
                                                    struct moment now)
{
	if (algorithm == PENSTOCK_FIXED_WINDOW)
		return fixed_window_check(&state->fixed, room, cost, now.unix_ns);
	return sliding_window_check(limit, &state->sliding, room, cost, now.monotonic_ns);
}

/* A window without a ramp. The algorithm is the limit's. */
static inline struct penstock_decision steady_window_check(enum penstock_algorithm algorithm, const struct limit *limit,
                                                           const union state *state, const struct ask *ask)
{
	const bool never = ask_can_never_fit(ask, limit->capacity);
	const struct penstock_decision decision = window_check(
	        algorithm, limit, state, excess(limit->capacity, ask->headroom), never ? 0 : ask->cost, ask->now);
	return UNLIKELY(never) ? decision_never(decision.remaining) : decision;
}

struct penstock_decision ps_ramped_window_check(const struct limit *limit, const union state *state,
                                                const struct ask *ask);

/* The verdict, with `remaining` as it is before the request is charged. */
static inline struct penstock_decision algorithm_check(const struct limit *limit, const union state *state,
                                                       const struct ask *ask)
{
	if (limit->unlimited)
		return decision_allow(PENSTOCK_UNLIMITED, 0);
	if (limit_is_bucket(limit))
		return limit->climbs ? ps_climbing_check(limit, &state->climbing, ask)
		                     : bucket_check(&limit->flow, limit->capacity, &state->bucket, ask);
	if (limit->climbs)
		return ps_ramped_window_check(limit, state, ask);
	return steady_window_check(limit->algorithm, limit, state, ask);
}

/* Whether an allowed request leaves a trace. */
static inline bool algorithm_stores(const struct limit *limit, const struct ask *ask)
{
	return ask->cost && !limit->unlimited;
}

/* Charge a request that algorithm_check() allowed and algorithm_stores(). Returns: the decision, less the cost. */
static inline struct penstock_decision algorithm_charge(const struct limit *limit, union state *state,
                                                        const struct ask *ask, struct penstock_decision allowed)
{
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		fixed_window_charge(limit, &state->fixed, ask->cost, ask->now.unix_ns);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		sliding_window_charge(limit, &state->sliding, ask->cost, ask->now.monotonic_ns);
	else if (limit->climbs)
		ps_climbing_record(limit, &state->climbing, ask, allowed);
	else
		bucket_charge(&limit->flow, &state->bucket, ask);
	allowed.remaining = excess(allowed.remaining, ask->cost);
	return allowed;
}

/* A limit's own denial charges nothing, but warms the key. */
static inline void algorithm_note_refusal(const struct limit *limit, union state *state, const struct ask *ask,
                                          struct penstock_decision refusal)
{
	if (ask->cost && refusal.verdict != PENSTOCK_ALLOW && climbing_is_recorded(limit, refusal.verdict))
		ps_climbing_record(limit, &state->climbing, ask, refusal);
}

/* The request whose retry time is the refill time. */
static inline struct ask refill_ask(const struct flow *flow, const struct ask *ask, uint64_t remaining)
{
	return (struct ask){ remaining + 1, ask->headroom, flow->leaky ? INT64_MAX : 0, ask->now };
}

/* How long until more than `remaining` fits; 0 if it never will. */
static inline int64_t algorithm_refill_time(const struct limit *limit, const union state *state, const struct ask *ask,
                                            uint64_t remaining)
{
	const struct ask one_more = refill_ask(&limit->flow, ask, remaining);
	return algorithm_check(limit, state, &one_more).retry_after_ns;
}

/* From when, by algorithm_time(), the key is as good as new. */
static inline int64_t algorithm_expiry(const struct limit *limit, const union state *state, struct moment now)
{
	if (limit->unlimited)
		return 0;
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return state->fixed.ends_ns;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_empty_at(limit, &state->sliding);
	return limit->climbs ? ps_climbing_empty_at(limit, &state->climbing, now)
	                     : bucket_empty_at(&limit->flow, &state->bucket);
}

/* The mark of the charge that was just made. */
static inline struct penstock_mark algorithm_mark(const struct limit *limit, const union state *state,
                                                  const struct ask *ask, int64_t wait_ns)
{
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return fixed_window_mark(&state->fixed);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_mark(&state->sliding);
	return bucket_mark(&limit->flow, &state->bucket, ask->now.monotonic_ns + wait_ns);
}

#define REFUNDS_UNKNOWN UINT64_MAX

/* Give back `amount` of the marked charge, as far as that keeps the promise. With no mark, give back the latest
 * charges. refunded_since is at least what the key has got back since the mark; the less that is, the more can come
 * back. */
void ps_algorithm_refund(const struct limit *limit, union state *state, const struct penstock_mark *mark,
                         uint64_t amount, uint64_t refunded_since, struct moment now);

/* Debt beyond this is dropped, so that times still fit in 64 bits. It is at least a year's drain above the capacity. */
uint128 ps_bucket_highest_level(const struct limit *limit);

/* Charge `amount` whether or not it fits. */
void ps_algorithm_overdraw(const struct limit *limit, union state *state, uint64_t amount, struct moment now);

/* Raise the level, if need be, so that a mark would end no sooner than ends_ns. */
void ps_bucket_prolong(const struct limit *limit, union state *state, int64_t ends_ns);

/* What the key has used, rounded up, and at most PENSTOCK_COUNT_MAX. What a warm-up or ramp withholds is not use. */
uint64_t ps_algorithm_used(const struct limit *limit, const union state *state, struct moment now);

/* Move a key to another limit of the same algorithm. The states may be one, unless their rings differ in size. */
void ps_algorithm_carry(const struct limit *old_limit, const union state *old_state, const struct limit *limit,
                        union state *state, struct moment now);
