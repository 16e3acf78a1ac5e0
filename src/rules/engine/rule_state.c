#include <errno.h>
#include <stdlib.h>

#include "core/resilience/breaker.h"
#include "rules/engine/internal.h"
#include "rules/room/room.h"

enum {
	OVERRIDE_SHARE = 16,         /* overrides get one part in this many of the rule's memory, on top of it, */
	OVERRIDE_LEAST_TABLES = 128, /* and at least this many times the smallest table, which is a thousand keys */
};

/* ---- Limiters ---- */

static struct limiter_spec rate_spec(const struct rule *rule, const struct rule_limiter *old, enum limiter_kind kind)
{
	struct limiter_spec spec = { .limit_set = { rule->limits, rule->limit_count, rule->public.decimals },
		                     .own_bytes = rule->own_bytes,
		                     .evict = rule->evict,
		                     .has_own_limits = rule_has_own_limits(rule) };
	if (kind == LIMITER_MAIN)
		spec.limit_set.count = rule->file_limit_count;
	else if (kind == LIMITER_FAILURES && guard_counts_failures(rule->guard))
		spec.own_bytes = greatest(rule->guard->lockout.failures_bytes,
		                          ps_keyed_limiter_min_bytes(rule->limits, rule->limit_count));
	else if (kind == LIMITER_KEY_OVERRIDES ? rule->key_override_count || old
	                                       : kind == LIMITER_SEPARATE && rule->limit_count > rule->file_limit_count)
		spec.own_bytes =
		        greatest(rule->own_bytes / OVERRIDE_SHARE,
		                 OVERRIDE_LEAST_TABLES * ps_keyed_limiter_min_bytes(rule->limits, rule->limit_count));
	else
		spec.limit_set.count = 0;
	return ps_limit_set_slowest(&spec.limit_set) || spec.has_own_limits ? spec : (struct limiter_spec){ 0 };
}

struct limiter_spec ps_limiter_spec(const struct penstock_engine *engine, const struct rule *rule,
                                    const struct rule_limiter *old, enum limiter_kind kind)
{
	struct limiter_spec spec = { 0 };
	const bool is_local = rule && rule_is_local(engine, rule);
	if (is_local && kind != LIMITER_LOCKOUTS)
		spec = rate_spec(rule, old, kind);
	else if (is_local && guard_locks_out(rule->guard))
		spec = (struct limiter_spec){ { &rule->guard->lockout.limit, 1, 0 },
			                      .own_bytes = rule->guard->lockout.own_bytes };
	spec.rules = engine->rules;
	spec.shared = !spec.limit_set.count || rule->uses_common_memory ? &engine->common->budget : NULL;
	return spec;
}

static int compare_keys(const void *first, const void *second)
{
	return memcmp(first, second, sizeof(struct key));
}

static int list_overridden_keys(struct rule_state *state, struct moment now)
{
	const struct rule_limiter *limiter = state->limiters[LIMITER_KEY_OVERRIDES];
	const size_t room = ps_keyed_limiter_usage(limiter->keyed_limiter).keys + 1;
	state->overridden_keys = calloc(room, sizeof(struct key));
	if (!state->overridden_keys ||
	    !ps_rule_limiter_list_keys(limiter, state->overridden_keys, room, &state->overridden_count, now))
		return -ENOMEM;
	qsort(state->overridden_keys, state->overridden_count, sizeof(struct key), compare_keys);
	return 0;
}

bool ps_key_is_overridden(const struct rule_state *state, struct key key)
{
	return state->overridden_count &&
	       bsearch(&key, state->overridden_keys, state->overridden_count, sizeof(key), compare_keys);
}

static bool all_limits_count(const struct rule *rule)
{
	for (size_t i = 0; rule->has_rate && i < rule->limit_count; i++)
		if (!limit_counts(&rule->limits[i]))
			return false;
	return true;
}

/* Whether the plan needs nothing from a request but its key's values and its cost. */
static bool reads_only_key(const struct rule *rule)
{
	return !rule->public.cost && !rule->public.idempotency && rule->missing_key == MISSING_KEY_SHARE &&
	       !rule->folds_key && !rule->active && !rule->tiers && !rule->overrides && !rule->priority_count &&
	       !rule->room;
}

static int64_t former_scope_until(struct penstock_engine *engine, const struct rule *rule,
                                  const struct rule_state *state)
{
	if (!engine->shared || !rule->has_rate || rule->public.shadow)
		return 0;
	if (rule_is_local(engine, rule))
		return state->store_until_ns;
	int64_t lifetime_ns = 0;
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		if (state->limiters[kind])
			lifetime_ns = later(lifetime_ns, ps_limit_set_lifetime_ns(&state->limiters[kind]->limit_set));
	return lifetime_ns ? clock_now(&engine->clock).unix_ns + lifetime_ns : 0;
}

int ps_rule_state_index(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (!rule)
		return 0;
	struct rule_limiter *const *limiters = state->limiters;
	state->keyed_limiter = state_needs(state, LIMITER_MAIN) ? limiters[LIMITER_MAIN]->keyed_limiter : NULL;
	if (state_needs(state, LIMITER_LOCKOUTS))
		state->guard.lockouts = limiters[LIMITER_LOCKOUTS]->keyed_limiter;
	free(state->overridden_keys);
	state->overridden_keys = NULL;
	state->overridden_count = 0;
	const int status =
	        state_needs(state, LIMITER_KEY_OVERRIDES) ? list_overridden_keys(state, clock_now(&engine->clock)) : 0;
	state->former_until_ns = former_scope_until(engine, rule, state);
	state->is_simple = rule->limit_count == rule->file_limit_count && !state->overridden_count &&
	                   all_limits_count(rule) && !state->former_until_ns && !rule_has_own_limits(rule) &&
	                   rule->limits->algorithm != PENSTOCK_TOTAL;
	state->is_plain = state->is_simple && reads_only_key(rule);
	return status;
}

void ps_move_overridden_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now)
{
	const struct rule_state *state = &engine->states[rule->public.index];
	for (size_t i = 0; state->keyed_limiter && i < rule->key_override_count; i++) {
		const struct key_override *key_override = &rule->key_overrides[i];
		if (!key_override->key.length)
			continue;
		const struct key key = engine_key(engine, key_override->key);
		const struct penstock_limit *limit = &rule->limits[key_override->limit_index];
		if (limit_counts(limit) &&
		    !override_counts_apart(limit,
		                           &rule->limits[ps_keyed_limiter_limit_index(state->keyed_limiter, key)]))
			ps_keyed_limiter_move(state->keyed_limiter,
			                      state->limiters[LIMITER_KEY_OVERRIDES]->keyed_limiter, key,
			                      key_override->limit_index, now);
	}
}

/* ---- The state as a whole ---- */

bool ps_rule_state_name(struct rule_state *state, struct penstock_text name)
{
	if (!(state->name = calloc(name.length + 1, 1)))
		return false;
	memcpy(state->name, name.bytes, name.length);
	const uint64_t hash = ps_key_hash(&(struct key_secret){ 0 }, name.bytes, name.length).low;
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		state->journal_names[kind] = hash + (*ps_rule_limiter_suffixes[kind] ? kind : 0);
	return true;
}

bool ps_rule_state_is_live(const struct rule_state *state, struct moment now)
{
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		if (state->limiters[kind] && ps_rule_limiter_has_keys(state->limiters[kind], now))
			return true;
	const struct guard_state *guard = &state->guard;
	return state->store_until_ns > now.unix_ns || (guard->gate && penstock_gate_status(guard->gate).in_flight) ||
	       (guard->breaker && ps_breaker_status(guard->breaker, now.monotonic_ns).retry_after_ns) ||
	       (state->room &&
	        (ps_room_waiting(state->room, now.unix_ns) || ps_passes_alive(state->room->passes, now.unix_ns)));
}

void ps_rule_state_close(struct rule_state *state)
{
	for (size_t component = 0; component < COMPONENT_COUNT; component++)
		ps_ref_release(state->refs[component]);
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		ps_rule_limiter_release(state->limiters[kind]);
	free(state->overridden_keys);
	free(state->name);
}
