#include "rules/engine.h"

#include <stdlib.h>

#include "rules/decision/guard_stage.h"

/* ---- Inspection ---- */

const struct penstock_rules *ps_engine_rules(const struct penstock_engine *engine)
{
	return engine->rules;
}

bool ps_engine_is_shared(const struct penstock_engine *engine)
{
	return engine->shared;
}

const struct key_secret *ps_engine_secret(const struct penstock_engine *engine)
{
	return &engine->secret;
}

struct penstock_engine *ps_caller_engine(const struct penstock_caller *caller)
{
	return caller->engine;
}

/* ---- Statistics ---- */

struct counter_totals ps_engine_totals(const struct penstock_engine *engine)
{
	return ps_counters_sum(engine->common->counters);
}

struct counter_totals ps_engine_rule_totals(const struct penstock_engine *engine, const struct penstock_rule *rule)
{
	return ps_counters_sum(engine->states[rule->index].counters);
}

static void add_table(struct rule_stats *stats, struct keyed_limiter *keyed_limiter)
{
	const struct penstock_usage usage = ps_keyed_limiter_usage(keyed_limiter);
	stats->all_keys += usage.keys;
	stats->all_bytes += usage.bytes;
}

struct rule_stats ps_engine_rule_stats(const struct penstock_engine *engine, const struct penstock_rule *rule)
{
	const struct rule_state *state = &engine->states[rule->index];
	struct rule_stats stats = { .queued = state->counters->queued, .has_keys = state->keyed_limiter };
	if (stats.has_keys)
		add_table(&stats, state->keyed_limiter);
	stats.keys = stats.all_keys;
	stats.bytes = stats.all_bytes;
	for (enum limiter_kind kind = LIMITER_KEY_OVERRIDES; kind <= LIMITER_SEPARATE; kind++)
		if (state->limiters[kind])
			add_table(&stats, state->limiters[kind]->keyed_limiter);
	if (state->limiters[LIMITER_FAILURES])
		stats.all_bytes += ps_keyed_limiter_usage(state->limiters[LIMITER_FAILURES]->keyed_limiter).bytes;
	if (state->guard.lockouts)
		stats.all_bytes += ps_keyed_limiter_usage(state->guard.lockouts).bytes;
	return stats;
}

/* ---- Jobs ---- */

struct penstock_engine *ps_job_engine(const struct penstock_job *job)
{
	return evaluation_of(job)->caller->engine;
}

bool ps_job_may_go_stale(const struct penstock_job *job)
{
	return evaluation_of(job)->slow;
}

/* A list of them ends with one that has no gate. */
struct detached_permit {
	struct penstock_permit permit;
	struct ref *gate;
};

bool ps_job_detach_permits(struct penstock_job *job, struct detached_permit **permits)
{
	const struct evaluation *eval = evaluation_of(job);
	struct guard_part *const guards = eval && eval->slow ? eval->slow->guards : NULL;
	*permits = guards ? calloc(eval->part_count + 1, sizeof(**permits)) : NULL;
	if (guards && !*permits)
		return false;
	struct detached_permit *kept = *permits;
	for (struct guard_part *guard = guards; guard; guard = guard->next)
		if (ps_gate_transfer(&guard->permit, &kept->permit, &guard->request, 0))
			kept++->gate = ps_ref_acquire(part_state(eval, guard->part)->refs[COMPONENT_GATE]);
	penstock_finish(job);
	return true;
}

void ps_detached_permits_release(struct detached_permit *permits)
{
	for (struct detached_permit *kept = permits; kept && kept->gate; kept++) {
		ps_gate_release(&kept->permit, clock_now(&kept->permit.gate->clock).monotonic_ns);
		ps_ref_release(kept->gate);
	}
	free(permits);
}
