/* The token bucket and the leaky bucket at a variable rate: under a warm-up, a ramp or both (see rate_step.h).
 *
 * The level drains by the sum of the rate steps that pass. A token bucket keeps its full capacity, and the part that
 * the current step withholds is a floor under the level. As the floor sinks, the level must still drain down to it, so
 * a growing capacity hands out nothing extra. */
#pragma once

#include "core/algorithm/bucket.h"

/* All zeros is a cold, unused key. */
struct KEY_STATE variable_bucket {
	struct bucket bucket;
	int64_t warmth_ns;       /* progress through the warm-up, as of bucket.at_ns */
	int64_t queued_until_ns; /* requests wait or were told to retry until then, so it warms that long */
	int64_t busy_until_ns;   /* a request that arrives by then keeps the demand at the cold rate or above */
};

struct penstock_decision ps_variable_bucket_check(const struct limit *limit, const struct variable_bucket *state,
                                                  const struct limit_request *request);

/* Whether a verdict changes the state. A denial charges nothing, but counts as demand towards a warm-up. */
static inline bool variable_bucket_records(const struct limit *limit, enum penstock_verdict verdict)
{
	return verdict == PENSTOCK_ALLOW || (limit->warmup_ns && verdict == PENSTOCK_DENY);
}

/* Count the request as demand, and charge it if the decision allows it. */
void ps_variable_bucket_record(const struct limit *limit, struct variable_bucket *state,
                               const struct limit_request *request, struct penstock_decision decision);

/* Check and record in one pass, for a request that no other limit applies to. */
struct penstock_decision ps_variable_bucket_take(const struct limit *limit, struct variable_bucket *state,
                                                 const struct limit_request *request);

/* Brings the level, its floor and the warmth up to `now`. */
void ps_variable_bucket_advance(const struct limit *limit, struct variable_bucket *state, struct moment now);

/* The floor under the level, for a state that has been advanced to `now`. */
uint128 ps_variable_bucket_floor(const struct limit *limit, const struct variable_bucket *state, struct moment now);

/* A monotonic time by which the key is cold and drained. It may be late, never early. */
int64_t ps_variable_bucket_empty_at(const struct limit *limit, const struct variable_bucket *state, struct moment now);
