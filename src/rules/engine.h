/* What the layers above may do with an engine beyond the public headers, without seeing inside it.
 *
 * To reload, use penstock_engine_new with `follows`, then penstock_engine_take_over. To save and load, use
 * persist/state_file.h and persist/journal.h. For a request that brings its own limit, use decision/inline_request.h,
 * and to settle a job without having it, decision/receipt.h. Repeated requests are in decision/idempotency.h. All of
 * these are included here. */
#pragma once

#include "rules/decision/idempotency.h"
#include "rules/decision/inline_request.h"
#include "rules/decision/receipt.h"
#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"
#include "rules/stats/counters.h"

/* ---- Inspection. Any thread may call these. ---- */

const struct penstock_rules *ps_engine_rules(const struct penstock_engine *engine);

/* Whether its callers bring a store. */
bool ps_engine_is_shared(const struct penstock_engine *engine);

/* What its keys are hashed with. It stays the same across reloads, and is saved in the state file. */
const struct key_secret *ps_engine_secret(const struct penstock_engine *engine);

struct penstock_engine *ps_caller_engine(const struct penstock_caller *caller);

/* ---- Statistics, which go on across reloads. Any thread may read them. ---- */

/* Of whole requests. */
struct counter_totals ps_engine_totals(const struct penstock_engine *engine);
struct counter_totals ps_engine_rule_totals(const struct penstock_engine *engine, const struct penstock_rule *rule);

struct rule_stats {
	size_t queued;      /* requests in the queues of its buckets; those that wait for a permit are not counted */
	bool has_keys;      /* false if a store decides the rule, or none of its limits counts anything */
	size_t keys, bytes; /* in its main table */
	size_t all_keys, all_bytes; /* with the tables for operators' overrides; the bytes include lockouts too */
};

struct rule_stats ps_engine_rule_stats(const struct penstock_engine *engine, const struct penstock_rule *rule);

/* ---- Jobs that have not ended. On their caller's thread. ---- */

struct penstock_engine *ps_job_engine(const struct penstock_job *job);

/* For a pending job: whether a reload could still end it with -ESTALE. */
bool ps_job_may_go_stale(const struct penstock_job *job);

struct detached_permit;

/* End an admitted job but keep its permits, which may be none. This is for a request that lasts for hours, such as a
 * WebSocket: its job would keep an old engine alive that long, and the permits do not.
 * Returns: false, with the job as it was, if memory is short. */
bool ps_job_detach_permits(struct penstock_job *job, struct detached_permit **permits);

/* NULL is fine. */
void ps_detached_permits_release(struct detached_permit *permits);
