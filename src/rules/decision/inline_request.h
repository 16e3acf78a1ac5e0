/* Requests that bring their own limit, as CL.THROTTLE and Envoy's overrides do. The engine decides them in place of the
 * rules: in the store if it has one, and else in memory of their own, which is saved with the engine's state. */
#pragma once

#include "penstock/rules.h"

#define INLINE_RULE_NAME "#caller" /* part of the keys in Redis. No rule in a file can have this name */

struct inline_request {
	struct penstock_text key;
	uint64_t count, capacity; /* a token bucket, or a fixed window if the capacity is 0 */
	int64_t period_ns;
	uint64_t refund; /* how much of the key's latest charges to give back before the decision */
};

/* Call it once, before the engine has callers or loads a state. It holds for the engines that follow this one too.
 * Returns: 0 or -errno. */
int ps_engine_enable_inline_limits(struct penstock_engine *engine, size_t memory_bytes);

/* As penstock_submit, for one job. Of job->request, only look_only and a whole cost are read. The answer has one
 * outcome, and the job is settled, cancelled or finished like any other. Returns: whether it is pending. */
bool ps_submit_inline(struct penstock_caller *caller, struct penstock_job *job, const struct inline_request *request);
