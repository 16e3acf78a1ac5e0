/* The algorithms behind one set of pure functions: a limit, a key's state and the time come in as arguments. */
#pragma once

#include <string.h>

#include "core/algorithm/fixed_window.h"
#include "core/algorithm/sliding_window.h"
#include "core/algorithm/total.h"
#include "core/algorithm/variable_bucket.h"

/* The state of one key. Only the first algorithm_state_bytes() are allocated, and a sliding window's records extend
 * past the end of the union. All zeros is a new key. */
union KEY_STATE state {
	struct bucket bucket;
	struct variable_bucket variable;
	struct sliding_window sliding;
	struct fixed_window fixed;
	struct total total;
};

static inline size_t algorithm_state_bytes(const struct limit *limit)
{
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_bytes(limit);
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return sizeof(struct fixed_window);
	if (limit->algorithm == PENSTOCK_TOTAL)
		return sizeof(struct total);
	if (limit->is_variable)
		return sizeof(struct variable_bucket);
	return limit->rate.wide ? sizeof(struct bucket) : offsetof(struct bucket, level_high);
}

/* Frees what the state holds outside itself, before its key is removed. */
static inline void algorithm_release(const struct limit *limit, union state *state)
{
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		ps_ring_free(limit, &state->sliding);
}

/* Makes it the state of a new key. */
static inline void algorithm_clear(const struct limit *limit, union state *state, size_t bytes)
{
	algorithm_release(limit, state);
	memset(state, 0, bytes);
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

/* Checks a window that has no ramp. `algorithm` is the limit's, passed apart so that it can be a constant. */
static inline struct penstock_decision steady_window_check(enum penstock_algorithm algorithm, const struct limit *limit,
                                                           const union state *state,
                                                           const struct limit_request *request)
{
	const bool never =
	        request_can_never_fit(request, limit->capacity) &&
	        !(algorithm == PENSTOCK_FIXED_WINDOW && fixed_window_is_topped_up_for(limit, &state->fixed, request));
	const struct penstock_decision decision =
	        window_check(algorithm, limit, state, excess(limit->capacity, request->headroom),
	                     never ? 0 : request->cost, request->now);
	return UNLIKELY(never) ? decision_never(decision.remaining) : decision;
}

struct penstock_decision ps_ramped_window_check(const struct limit *limit, const union state *state,
                                                const struct limit_request *request);

/* The verdict, with `remaining` as it is before the request is charged. */
static inline struct penstock_decision algorithm_check(const struct limit *limit, const union state *state,
                                                       const struct limit_request *request)
{
	if (limit->unlimited)
		return decision_allow(PENSTOCK_UNLIMITED, 0);
	if (limit_is_bucket(limit))
		return limit->is_variable ? ps_variable_bucket_check(limit, &state->variable, request)
		                          : bucket_check(&limit->rate, limit->capacity, &state->bucket, request);
	if (limit->algorithm == PENSTOCK_TOTAL)
		return total_check(limit, &state->total, request);
	if (limit->is_variable)
		return ps_ramped_window_check(limit, state, request);
	return steady_window_check(limit->algorithm, limit, state, request);
}

/* Whether allowing the request changes the key's state. */
static inline bool algorithm_stores(const struct limit *limit, const struct limit_request *request)
{
	return request->cost && !limit->unlimited;
}

/* Charges a request that algorithm_check() allowed and for which algorithm_stores() is true.
 * Returns: the decision, with the cost taken off `remaining`. */
static inline struct penstock_decision algorithm_charge(const struct limit *limit, union state *state,
                                                        const struct limit_request *request,
                                                        struct penstock_decision allowed)
{
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		fixed_window_charge(limit, &state->fixed, request->cost, request->now.unix_ns);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		sliding_window_charge(limit, &state->sliding, request->cost, request->now.monotonic_ns);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		total_add(&state->total, request->cost, 0, request->now.monotonic_ns);
	else if (limit->is_variable)
		ps_variable_bucket_record(limit, &state->variable, request, allowed);
	else
		bucket_charge(&limit->rate, &state->bucket, request);
	allowed.remaining = excess(allowed.remaining, request->cost);
	return allowed;
}

/* A request that this limit denies is not charged, but it still counts as demand towards a warm-up. */
static inline void algorithm_note_refusal(const struct limit *limit, union state *state,
                                          const struct limit_request *request, struct penstock_decision refusal)
{
	if (request->cost && refusal.verdict != PENSTOCK_ALLOW && variable_bucket_records(limit, refusal.verdict))
		ps_variable_bucket_record(limit, &state->variable, request, refusal);
}

/* A request for one more than `remaining`. Its retry time is the time until `remaining` next rises. */
static inline struct limit_request refill_request(const struct bucket_rate *rate, const struct limit_request *request,
                                                  uint64_t remaining)
{
	return (struct limit_request){ remaining + 1, request->headroom, rate->leaky ? INT64_MAX : 0, request->now };
}

/* How long until more than `remaining` fits; 0 if it never will. */
static inline int64_t algorithm_refill_time(const struct limit *limit, const union state *state,
                                            const struct limit_request *request, uint64_t remaining)
{
	const struct limit_request one_more = refill_request(&limit->rate, request, remaining);
	return limit->algorithm == PENSTOCK_TOTAL ? 0 : algorithm_check(limit, state, &one_more).retry_after_ns;
}

/* The time, by algorithm_time(), from which the key is the same as a new one and may be removed. */
static inline int64_t algorithm_expiry(const struct limit *limit, const union state *state, struct moment now)
{
	if (limit->unlimited)
		return 0;
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return state->fixed.ends_ns;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_empty_at(limit, &state->sliding);
	if (limit->algorithm == PENSTOCK_TOTAL)
		return total_is_unused(&state->total) ? 0 : INT64_MAX;
	return limit->is_variable ? ps_variable_bucket_empty_at(limit, &state->variable, now)
	                          : bucket_empty_at(&limit->rate, &state->bucket);
}

/* Identifies the charge that was just made, for a later refund. */
static inline struct penstock_mark algorithm_mark(const struct limit *limit, const union state *state,
                                                  const struct limit_request *request, int64_t wait_ns)
{
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return fixed_window_mark(&state->fixed);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return sliding_window_mark(&state->sliding);
	if (limit->algorithm == PENSTOCK_TOTAL)
		return total_mark(&state->total, request->now.monotonic_ns);
	return bucket_mark(&limit->rate, &state->bucket, request->now.monotonic_ns + wait_ns);
}

/* Leaves the charge that was just made open for open_ns, if that is above 0 and the limit is a total. Settling by *mark
 * then closes it. */
static inline void algorithm_open(const struct limit *limit, union state *state, const struct limit_request *request,
                                  int64_t open_ns, struct penstock_mark *mark)
{
	if (limit->algorithm == PENSTOCK_TOTAL && open_ns > 0)
		total_open(&state->total, request->cost, open_ns, request->now.monotonic_ns, mark);
}

/* Whether the marked charge must be settled even if its cost stays the same. A refund of 0 does that. */
static inline bool mark_is_open(enum penstock_algorithm algorithm, const struct penstock_mark *mark)
{
	return algorithm == PENSTOCK_TOTAL && mark->ends_ns;
}

#define REFUNDS_UNKNOWN UINT64_MAX

/* Refunds `amount` of the marked charge, or of the latest charges if `mark` is NULL, as far as the limit still holds.
 * refunded_since is an upper bound on what the key has been refunded since the mark, or REFUNDS_UNKNOWN. The lower it
 * is, the more can be refunded. */
void ps_algorithm_refund(const struct limit *limit, union state *state, const struct penstock_mark *mark,
                         uint64_t amount, uint64_t refunded_since, struct moment now);

/* A refund of a charge from before a reset must not come out of later charges. So this empties a window in a way that
 * makes the earlier marks void. Returns: false if there is no need, and the key is to be cleared instead. */
bool ps_window_reset(const struct limit *limit, union state *state);

/* The cap on a bucket's level, which keeps drain times within 64 bits. It is at least a year's drain above the
 * capacity. */
uint128 ps_bucket_highest_level(const struct limit *limit);

/* Charge `amount` whether or not it fits. */
void ps_algorithm_overdraw(const struct limit *limit, union state *state, uint64_t amount, struct moment now);

/* Carries out an operation other than a charge. `mark` is NULL, or dates it back. Then a fixed window takes it only
 * until mark->ends_ns, and a sliding window records the use at mark->charged_ns. The other algorithms ignore it.
 * Returns: false if that leaves nothing to do. */
bool ps_algorithm_adjust(const struct limit *limit, union state *state, enum penstock_operation operation,
                         uint64_t amount, const struct penstock_mark *mark, struct moment now);

/* The mark that dates an operation back to then_unix_ns. */
struct penstock_mark ps_algorithm_past_mark(const struct limit *limit, int64_t then_unix_ns, struct moment now);

/* Raises the level, if need be, so that the bucket does not empty before ends_ns. */
void ps_bucket_extend_queue(const struct limit *limit, union state *state, int64_t ends_ns);

/* What the key has used, rounded up, and at most PENSTOCK_COUNT_MAX. Capacity that a warm-up or a ramp withholds does
 * not count as used, and top-ups are taken off. */
uint64_t ps_algorithm_used(const struct limit *limit, const union state *state, struct moment now);

/* Converts a key's state to another limit of the same algorithm. `state` is a new key's, or it is `old_state`, unless
 * the two limits have sliding window rings of different sizes. */
void ps_algorithm_migrate(const struct limit *old_limit, const union state *old_state, const struct limit *limit,
                          union state *state, struct moment now);
