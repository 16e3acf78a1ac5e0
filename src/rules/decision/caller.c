#include <errno.h>
#include <stdlib.h>

#include "rules/decision/follow_up.h"
#include "rules/decision/stages.h"
#include "rules/room/room.h"

static int bind_rule(struct penstock_caller *caller, const struct rule *rule)
{
	struct penstock_store *store = caller->store;
	const struct rule_state *state = &caller->engine->states[rule->public.index];
	if (rule->guard && rule->guard->lease_ns)
		return store->methods->lend
		               ? store->methods->lend(store, &rule->shared, state->guard.gate, rule->guard->lease_ns)
		               : -ENOTSUP;
	if (!rule->is_shared && !state->former_until_ns)
		return 0;
	if (rule->is_shared && rule->room && rule->room->pass_ns) {
		const int status = store->methods->sync_passes
		                           ? store->methods->sync_passes(store, &rule->public, state->room->passes)
		                           : -ENOTSUP;
		if (status)
			return status;
	}
	const struct penstock_shared_rule *bound[BINDING_KINDS] = { rule->is_shared ? &rule->shared
		                                                                    : &state->former_rate };
	if (guard_locks_out(rule->guard))
		bound[BINDING_LOCKOUT] = &rule->guard->lockout.shared;
	if (guard_counts_failures(rule->guard) && rule->is_shared)
		bound[BINDING_FAILURES] = &state->guard.failures_in_store;
	struct rule_use *use = &caller->uses[rule->public.index];
	int status = 0;
	for (size_t kind = 0; !status && kind < BINDING_KINDS && bound[kind]; kind++) {
		status = store->methods->bind(store, bound[kind], &use->bindings[kind]);
		use->is_bound[kind] = !status;
	}
	return status;
}

static int open_caller(struct penstock_caller *caller)
{
	const struct penstock_rules *rules = caller->engine->rules;
	caller->random = ps_key_hash(&caller->engine->secret, &caller, sizeof(void *)).low;
	caller->uses = calloc(rules->count + 1, sizeof(*caller->uses));
	caller->match = ps_match_state_new(rules->matcher);
	caller->prefilter_match = rules->prefilter ? ps_match_state_new(rules->prefilter) : NULL;
	if (!caller->uses || !caller->match || (rules->prefilter && !caller->prefilter_match))
		return -ENOMEM;
	if (!(caller->row = ps_counters_take_row(caller->engine->common->counters)))
		return -ENOMEM;
	for (size_t i = 0; i < rules->count; i++)
		if (!(caller->uses[i].row = ps_counters_take_row(caller->engine->states[i].counters)))
			return -ENOMEM;
	int status = 0;
	for (size_t i = 0; !status && caller->store && i < rules->count; i++)
		status = bind_rule(caller, &rules->rules[i]);
	return status;
}

int penstock_caller_new(struct penstock_engine *engine, struct penstock_store *store, struct penstock_caller **caller)
{
	*caller = NULL;
	if (engine->shared != (store != NULL))
		return -EINVAL;
	struct penstock_caller *made = calloc(1, sizeof(*made));
	if (!made)
		return -ENOMEM;
	engine->references++;
	made->engine = engine;
	made->store = store;
	list_init(&made->follow_ups);
	made->wakeups = (struct wakeups){ .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };
	const int status = open_caller(made);
	if (status)
		penstock_caller_free(made);
	else
		*caller = made;
	return status;
}

void penstock_caller_free(struct penstock_caller *caller)
{
	if (!caller)
		return;
	penstock_finish(&caller->own_job);
	ps_follow_ups_cancel(caller);
	for (size_t i = 0; caller->uses && i < caller->engine->rules->count; i++) {
		counters_return_row(caller->uses[i].row);
		for (size_t kind = 0; kind < BINDING_KINDS; kind++)
			if (caller->uses[i].is_bound[kind])
				caller->store->methods->unbind(caller->store, caller->uses[i].bindings[kind]);
	}
	while (caller->spares) {
		struct evaluation *eval = caller->spares;
		caller->spares = eval->next_spare;
		ps_arena_free(&eval->arena);
		free(eval);
	}
	ps_inline_rules_free(caller);
	ps_match_state_free(caller->match);
	ps_match_state_free(caller->prefilter_match);
	counters_return_row(caller->row);
	free(caller->uses);
	penstock_engine_free(caller->engine);
	free(caller);
}

size_t penstock_caller_jobs(const struct penstock_caller *caller)
{
	return caller->open_jobs - (caller->own_job.receipt != NULL);
}
