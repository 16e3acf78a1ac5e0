/* Making and freeing engines and callers. */
#include "rules/engine/internal.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/decision/stages.h"
#include "rules/engine/reload.h"

static void free_common(void *common)
{
	ps_counters_destroy(&((struct common *)common)->counters);
	ps_keyed_limiter_free(((struct common *)common)->key_quotas);
	free(common);
}

static int create_common(struct penstock_engine *engine, const struct penstock_engine_options *options)
{
	if ((engine->common = calloc(1, sizeof(*engine->common))))
		ps_counters_init(&engine->common->counters);
	if (!ps_ref_adopt(&engine->common_ref, engine->common, free_common))
		return -ENOMEM;
	ps_clock_init(&engine->clock, options->clock);
	const int status = options->secret ? 0 : ps_key_secret_random(&engine->secret);
	if (options->secret)
		memcpy(engine->secret.bytes, options->secret, PENSTOCK_SECRET_SIZE);
	ps_local_hash_init(&engine->common->hash, &engine->secret);
	return status ? status : ps_key_quotas_new(engine->rules->memory_bytes, &engine->common->key_quotas);
}

static int share_common(struct penstock_engine *engine, const struct penstock_engine *old)
{
	engine->secret = old->secret;
	ps_clock_init(&engine->clock, old->clock.custom.monotonic_ns ? &old->clock.custom : NULL);
	engine->clock.lead_ns = old->clock.lead_ns;
	engine->common = old->common;
	engine->common_ref = ps_ref_acquire(old->common_ref);
	return 0;
}

static int open_engine(struct penstock_engine *engine, const struct penstock_engine_options *options)
{
	const struct penstock_rules *rules = engine->rules;
	if (!options->shared && !options->local && penstock_rules_shared(rules))
		return -EINVAL;
	engine->shared = options->shared;
	engine->total_hot_keys = options->total_hot_keys;
	engine->only_refused_hot_keys = options->only_refused_hot_keys;
	const int status = options->follows ? share_common(engine, options->follows) : create_common(engine, options);
	return status ? status : ps_reload_begin(engine, options->follows);
}

int penstock_engine_new(struct penstock_rules *rules, const struct penstock_engine_options *options,
                        struct penstock_engine **engine)
{
	struct penstock_engine *made = calloc(1, sizeof(*made));
	*engine = NULL;
	if (!made)
		return -ENOMEM;
	rules->references++;
	made->rules = rules;
	made->references = 1;
	const int status = open_engine(made, options ? options : &(struct penstock_engine_options){ 0 });
	if (status)
		penstock_engine_free(made);
	else
		*engine = made;
	return status;
}

void penstock_engine_free(struct penstock_engine *engine)
{
	if (!engine || atomic_fetch_sub(&engine->references, 1) > 1)
		return;
	ps_reload_abandon(engine);
	for (size_t i = 0; i < engine->state_count; i++)
		ps_rule_state_close(&engine->states[i]);
	free(engine->states);
	ps_ref_release(engine->common_ref);
	penstock_rules_free(engine->rules);
	free(engine);
}

size_t penstock_hot_keys(struct penstock_engine *engine, const struct penstock_rule *rule,
                         enum penstock_ranking ranking, struct penstock_hot_key *keys, size_t room)
{
	struct hot_keys *tracker = engine->states[rule->index].hot_keys;
	if (!tracker)
		return 0;
	return ps_hot_keys_list(tracker, rule_of(rule), ranking, clock_now(&engine->clock).monotonic_ns, keys, room);
}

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
	const struct penstock_shared_rule *bound[BINDING_KINDS] = { rule->is_shared ? &rule->shared
		                                                                    : &state->former_rate };
	if (guard_locks_out(rule->guard))
		bound[BINDING_LOCKOUT] = &rule->guard->lockout.shared;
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
	caller->early_match = rules->prefilter ? ps_match_state_new(rules->prefilter) : NULL;
	if (!caller->uses || !caller->match || (rules->prefilter && !caller->early_match))
		return -ENOMEM;
	if (!(caller->row = ps_counters_take_row(&caller->engine->common->counters)))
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
	made->wakeups = NO_WAKEUPS;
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
	for (size_t i = 0; caller->store && caller->uses && i < caller->engine->rules->count; i++)
		for (size_t kind = 0; kind < BINDING_KINDS; kind++)
			if (caller->uses[i].is_bound[kind])
				caller->store->methods->unbind(caller->store, caller->uses[i].bindings[kind]);
	while (caller->spare_receipts) {
		struct penstock_receipt *receipt = caller->spare_receipts;
		caller->spare_receipts = receipt->next_spare;
		ps_arena_free(&receipt->arena);
		free(receipt);
	}
	ps_match_state_free(caller->match);
	ps_match_state_free(caller->early_match);
	for (size_t i = 0; caller->uses && i < caller->engine->rules->count; i++)
		counters_return_row(caller->uses[i].row);
	counters_return_row(caller->row);
	free(caller->uses);
	penstock_engine_free(caller->engine);
	free(caller);
}

size_t penstock_caller_jobs(const struct penstock_caller *caller)
{
	return caller->open_jobs - (caller->own_job.receipt != NULL);
}
