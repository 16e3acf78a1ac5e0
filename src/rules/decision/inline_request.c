/* A request that brings its own limit has one part, and needs no matching. Each caller caches a rule for each such
 * limit that it has lately seen, so from the charge stage on the request is like any other. */
#include "rules/decision/inline_request.h"

#include <errno.h>
#include <stdlib.h>

#include "core/limiter/inline_limit.h"
#include "rules/decision/stages.h"
#include "rules/decision/trace.h"

#define CACHED_RULES 256

struct inline_rule {
	size_t references; /* the cache's, and one for each job */
	struct inline_limit limit;
	struct penstock_limit public_limit;
	struct rule rule;
	void *binding; /* the store's */
};

struct inline_rule_cache {
	struct inline_rule *rules[CACHED_RULES]; /* direct-mapped */
	struct counter_row row;                  /* takes the per-rule counts, which nothing reports */
};

static struct inline_rule *new_rule(struct penstock_caller *caller, const struct inline_spec *spec,
                                    const char **problem)
{
	struct penstock_store *store = caller->store;
	struct inline_rule *made = calloc(1, sizeof(*made));
	if (made && !(*problem = ps_inline_limit_prepare(spec, &made->limit))) {
		struct rule *rule = &made->rule;
		made->references = 1;
		made->public_limit = inline_spec_limit(spec);
		rule->public.name = INLINE_RULE_NAME;
		rule->public.index = caller->engine->rules->count;
		rule->cost_attribute = NO_ATTRIBUTE;
		rule->has_rate = true;
		rule->limits = &made->public_limit;
		rule->shared = (struct penstock_shared_rule){ &rule->public,
			                                      rule->limits,
			                                      1,
			                                      .on_failure = PENSTOCK_FAILURE_REFUSE,
			                                      .memory_bytes = caller->engine->common->inline_bytes,
			                                      .is_hard_cap = rule->limits->period_ns >= PENSTOCK_HOUR };
		if (!store || !store->methods->bind(store, &rule->shared, &made->binding))
			return made;
	}
	free(made);
	return NULL;
}

/* Returns: a new reference, or NULL. Then *problem says what is wrong with the spec, unless memory ran out. */
static struct inline_rule *acquire_rule(struct penstock_caller *caller, const struct inline_spec *spec,
                                        const char **problem)
{
	*problem = NULL;
	if (!caller->inline_rules) {
		if (!(caller->inline_rules = calloc(1, sizeof(*caller->inline_rules))))
			return NULL;
		caller->uses[caller->engine->rules->count].row = &caller->inline_rules->row;
	}
	const uint64_t hash =
	        (spec->count * 31 + spec->capacity * 1009 + (uint64_t)spec->period_ns) * 0x9e3779b97f4a7c15;
	struct inline_rule **cached = &caller->inline_rules->rules[(hash >> 32) % CACHED_RULES];
	if (!*cached || !inline_specs_equal(&(*cached)->limit.spec, spec)) {
		ps_inline_rule_release(caller, *cached);
		if (!(*cached = new_rule(caller, spec, problem)))
			return NULL;
	}
	(*cached)->references++;
	return *cached;
}

void ps_inline_rule_release(struct penstock_caller *caller, struct inline_rule *rule)
{
	assert(!rule || rule->references);
	if (!rule || --rule->references)
		return;
	if (caller->store)
		caller->store->methods->unbind(caller->store, rule->binding);
	free(rule);
}

void ps_inline_rules_free(struct penstock_caller *caller)
{
	for (size_t i = 0; caller->inline_rules && i < CACHED_RULES; i++)
		ps_inline_rule_release(caller, caller->inline_rules->rules[i]);
	free(caller->inline_rules);
}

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
	engine->common->inline_bytes = memory_bytes;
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
	eval->inline_rule = acquire_rule(caller, &spec, &problem);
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
	if (UNLIKELY(caller->observer))
		ps_trace_begin_inline(eval, request->key);
	if (caller->store)
		plan_shared(eval, plan, (struct penstock_text){ key_copy, request->key.length }, request->refund);
	else
		plan_local(eval, plan, request);
	return !ps_advance(eval);
}
