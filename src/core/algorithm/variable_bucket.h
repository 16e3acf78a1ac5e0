/* The two buckets under a warm-up or a ramp.
 *
 * The level drains by the sum over the steps that pass. A token bucket keeps its full capacity, and the part that the
 * pace withholds is a floor under the level. As the floor sinks, the level must still drain down to it, so a growing
 * capacity hands out nothing extra. */
#pragma once

#include "core/algorithm/bucket.h"

/* All zeros is a cold, unused key. */
struct KEY_STATE variable_bucket {
	struct bucket bucket;
	int64_t warmth_ns;       /* at bucket.at_ns */
	int64_t queued_until_ns; /* requests wait, or were told to retry, until then: it warms at least that long */
	int64_t busy_until_ns;   /* a request that comes by then keeps the demand at the cold rate or above */
};

struct penstock_decision ps_variable_bucket_check(const struct limit *limit, const struct variable_bucket *state,
                                                  const struct limit_request *request);

/* A denial charges nothing, but warms the key. */
static inline bool variable_bucket_records(const struct limit *limit, enum penstock_verdict verdict)
{
	return verdict == PENSTOCK_ALLOW || (limit->warmup_ns && verdict == PENSTOCK_DENY);
}

/* Count the request as demand, and charge it if the decision allows it. */
void ps_variable_bucket_record(const struct limit *limit, struct variable_bucket *state,
                               const struct limit_request *request, struct penstock_decision decision);

/* Both in one, for a request that no other limit has a say in. */
struct penstock_decision ps_variable_bucket_take(const struct limit *limit, struct variable_bucket *state,
                                                 const struct limit_request *request);

/* Bring the level, with its floor, and the warmth up to `now`. */
void ps_variable_bucket_advance(const struct limit *limit, struct variable_bucket *state, struct moment now);

/* The floor under an advanced state's level. */
uint128 ps_variable_bucket_floor(const struct limit *limit, const struct variable_bucket *state, struct moment now);

/* A monotonic time by which the key is cold and drained. It may be late, never early. */
int64_t ps_variable_bucket_empty_at(const struct limit *limit, const struct variable_bucket *state, struct moment now);
