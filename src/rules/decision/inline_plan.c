/* The plan of a request that brings its own limit: one part, with no matching. From the charge stage on it is like any
 * other request. */
#include <assert.h>
#include <errno.h>

#include "rules/decision/inline_request.h"
#include "rules/decision/inline_rules.h"
#include "rules/decision/stages.h"

struct inline_plan {
	struct rule_part part;
	struct penstock_outcome outcome;
	union {
		struct charge local;
		struct penstock_store_charge shared;
	};
};

int ps_engine_enable_inline_limits(struct penstock_engine *engine, size_t memory_bytes)
{
	int error = 0;
	for (size_t i = 0; !error && i < INLINE_SHARDS; i++)
		error = ps_inline_limiter_new(memory_bytes / INLINE_SHARDS, &engine->common->inline_shards[i]);
	return error;
}

static void plan_local(struct evaluation *eval, struct inline_plan *plan, const struct inline_request *request)
{
	const struct penstock_engine *engine = eval->caller->engine;
	const struct inline_limit *limit = &eval->inline_rule->limit;
	/* Not engine_key(), whose shortcuts would crowd short keys into one shard. */
	struct key key = ps_key_hash(&engine->secret, request->key.bytes, request->key.length);
	key.high ^= limit->prepared.algorithm; /* a bucket and a window of one name are two keys */
	struct charge *charge = &plan->local;
	charge_init(charge, inline_shard(engine, key), key, 0);
	assert(charge->keyed_limiter);
	charge->inline_limit = limit;
	eval->locals = plan->part.local = charge;
	eval->local_count = 1;
	plan->part.decision = &charge->decision;
	if (request->refund) {
		ps_keyed_limiter_decide(charge, 1, eval->now, false); /* which moves the key to this limit */
		ps_keyed_limiter_refund(charge->keyed_limiter, key, request->refund, eval->now);
		ps_journal_event(eval, &plan->part, JOURNAL_EXTENSION, eval->now);
	}
	charge->cost = plan->part.cost;
}

static void plan_shared(struct evaluation *eval, struct inline_plan *plan, struct penstock_text key, uint64_t refund)
{
	struct penstock_store *store = eval->caller->store;
	struct penstock_store_charge *charge = &plan->shared;
	*charge = (struct penstock_store_charge){ &plan->part.rule->shared, eval->inline_rule->binding, key,
		                                  .cost = refund };
	if (refund)
		store->methods->refund(store, charge);
	charge->cost = plan->part.cost;
	eval->shareds = plan->part.shared = charge;
	eval->shared_count = 1;
	plan->part.decision = &charge->decision;
}

bool ps_submit_inline(struct penstock_caller *caller, struct penstock_job *job, const struct inline_request *request)
{
	struct evaluation *eval = ps_open_evaluation(caller, job);
	if (!eval)
		return false;
	const char *problem;
	const struct inline_spec spec = { request->count, request->capacity, request->period_ns };
	eval->inline_rule = ps_inline_rule_acquire(caller, &spec, &problem);
	struct inline_plan *plan = ps_arena_take(&eval->arena, sizeof(*plan));
	const char *key_copy = caller->store ? ps_arena_copy(&eval->arena, request->key) : NULL;
	if (!eval->inline_rule || !plan || (caller->store && !key_copy)) {
		ps_answer_failure(job, problem ? -EINVAL : -ENOMEM, NULL, problem ? problem : "Memory ran out.");
		return false;
	}
	/* The part has no key, since only rules have lists of hot keys. */
	plan->part = (struct rule_part){ &eval->inline_rule->rule,
		                         .cost = job->request.look_only ? 0 : job->request.cost.units };
	eval->parts = &plan->part;
	eval->part_count = 1;
	eval->outcomes = &plan->outcome;
	eval->is_read_only &= !request->refund; /* a refund counts as a decision in the statistics */
	eval->now = engine_now(caller->engine, &job->request);
	eval->stage = STAGE_CHARGE;
	if (caller->store)
		plan_shared(eval, plan, (struct penstock_text){ key_copy, request->key.length }, request->refund);
	else
		plan_local(eval, plan, request);
	return !ps_advance(eval);
}
