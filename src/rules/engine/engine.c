/* Creating and freeing engines, their upkeep, and what an operator may ask of a rule. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "core/limiter/inline_limit.h"
#include "core/resilience/breaker.h"
#include "rules/config/key_format.h"
#include "rules/engine/internal.h"

#define KEY_QUOTA_SHARE 64                /* key quotas get one part in this many of `memory`, on top of it, */
#define KEY_QUOTA_LEAST_BYTES (256 << 10) /* and at least room for some thousands of addresses */
#define TIDY_SLOTS 256                    /* per batch: new keys wait while one runs */
#define TIDY_BATCHES_MAX 256

static int create_key_quotas(size_t memory_bytes, struct keyed_limiter **key_quotas)
{
	struct penstock_limit limits[KEY_QUOTA_LIMITS];
	for (uint32_t i = 0; i < KEY_QUOTA_LIMITS; i++)
		limits[i] = (struct penstock_limit){ PENSTOCK_FIXED_WINDOW, PENSTOCK_COUNT_MAX, key_quota_period(i),
			                             .from_first_request = true };
	return ps_keyed_limiter_new(
	        &(struct keyed_limiter_options){ limits, KEY_QUOTA_LIMITS,
	                                         greatest(memory_bytes / KEY_QUOTA_SHARE, KEY_QUOTA_LEAST_BYTES),
	                                         .evict = true },
	        key_quotas);
}

static void release_common(struct engine_common *common)
{
	if (!common || atomic_fetch_sub(&common->references, 1) > 1)
		return;
	if (common->counters)
		ps_counters_free(common->counters);
	ps_keyed_limiter_free(common->key_quotas);
	for (size_t i = 0; i < INLINE_SHARDS; i++)
		ps_keyed_limiter_free(common->inline_shards[i]);
	free(common);
}

static int create_common(struct penstock_engine *engine, const struct penstock_engine_options *options)
{
	if (!(engine->common = calloc(1, sizeof(*engine->common))))
		return -ENOMEM;
	engine->common->references = 1;
	if (!(engine->common->counters = ps_counters_new()))
		return -ENOMEM;
	ps_clock_init(&engine->clock, options->clock);
	const int status = ps_key_secret_random(&engine->secret);
	engine->common->run_id = ps_key_hash(&engine->secret, "run", 3).low;
	if (options->secret)
		memcpy(engine->secret.bytes, options->secret, PENSTOCK_SECRET_SIZE);
	ps_local_hash_init(&engine->common->hash, &engine->secret);
	return status ? status : create_key_quotas(engine->rules->memory_bytes, &engine->common->key_quotas);
}

static int share_common(struct penstock_engine *engine, const struct penstock_engine *old)
{
	engine->secret = old->secret;
	ps_clock_init(&engine->clock, old->clock.custom.monotonic_ns ? &old->clock.custom : NULL);
	engine->clock.lead_ns = old->clock.lead_ns;
	engine->common = old->common;
	engine->common->references++;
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
	assert(!engine || engine->references);
	if (!engine || atomic_fetch_sub(&engine->references, 1) > 1)
		return;
	ps_reload_abandon(engine);
	for (size_t i = 0; i < engine->state_count; i++)
		ps_rule_state_close(&engine->states[i]);
	free(engine->states);
	release_common(engine->common);
	penstock_rules_free(engine->rules);
	free(engine);
}

static void tidy(struct keyed_limiter *keyed_limiter, struct moment now, size_t *batches)
{
	while (keyed_limiter && ps_keyed_limiter_reclaim(keyed_limiter, TIDY_SLOTS, now) && *batches)
		--*batches;
}

bool penstock_engine_tidy(struct penstock_engine *engine)
{
	const struct moment now = clock_now(&engine->clock);
	size_t batches = TIDY_BATCHES_MAX;
	for (const struct rule_state *state = engine->states; state < engine->states + engine->state_count; state++) {
		for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
			tidy(state->limiters[kind] ? state->limiters[kind]->keyed_limiter : NULL, now, &batches);
		tidy(state_needs(state, LIMITER_LOCKOUTS) ? NULL : state->guard.lockouts, now, &batches);
	}
	tidy(engine->common->key_quotas, now, &batches);
	return !batches;
}

int ps_inline_key_load(struct penstock_engine *engine, const struct saved_key *saved, size_t list_length)
{
	struct keyed_limiter *shard = inline_shard(engine, saved->key);
	if (!shard)
		return 0;
	ps_keyed_limiter_preallocate(shard, list_length);
	return ps_inline_limiter_import(shard, saved, clock_now(&engine->clock));
}

/* ---- Operators ---- */

size_t penstock_hot_keys(struct penstock_engine *engine, const struct penstock_rule *rule,
                         enum penstock_ranking ranking, struct penstock_hot_key *keys, size_t room)
{
	struct hot_keys *tracker = engine->states[rule->index].hot_keys;
	if (!tracker)
		return 0;
	return ps_hot_keys_list(tracker, ps_key_format, rule_of(rule), ranking, clock_now(&engine->clock).monotonic_ns,
	                        keys, room);
}

struct penstock_rule_status penstock_rule_get_status(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	const struct guard_state *state = &engine->states[rule->index].guard;
	struct penstock_rule_status status = { .has_gate = state->gate, .has_breaker = state->breaker };
	if (state->gate)
		status.gate = penstock_gate_status(state->gate);
	if (state->breaker)
		status.breaker = ps_breaker_status(state->breaker, clock_now(&engine->clock).monotonic_ns);
	return status;
}

int penstock_rule_force(struct penstock_engine *engine, const struct penstock_rule *rule,
                        enum penstock_breaker_state state)
{
	struct penstock_breaker *breaker = engine->states[rule->index].guard.breaker;
	if (breaker)
		ps_breaker_force(breaker, state, clock_now(&engine->clock).monotonic_ns);
	return breaker ? 0 : -ENOENT;
}

void penstock_engine_watch_breakers(struct penstock_engine *engine, penstock_breaker_watcher *watcher, void *context)
{
	engine->common->breaker_watcher = watcher;
	engine->common->watcher_context = context;
}
