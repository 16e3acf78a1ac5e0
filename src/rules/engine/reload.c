/* A reload, in which a new engine follows an old one, has two steps. In penstock_engine_new, the new engine shares the
 * old state by rule name and allocates what it will need, while the old one goes on deciding. In
 * penstock_engine_take_over, with all threads stopped, it copies the keys that need another table, which may still
 * fail, and only then puts its limits in force, which cannot. */
#include <errno.h>
#include <stdlib.h>

#include "core/resilience/breaker.h"
#include "rules/engine/internal.h"
#include "rules/room/room.h"

struct state_change {
	const struct rule_state *old; /* or NULL */
	struct limiter_change limiters[LIMITER_KINDS];
};

struct reload {
	struct penstock_engine *old;
	size_t count;
	struct state_change changes[]; /* in the order of the new engine's states */
};

/* ---- The first step ---- */

/* An empty limiter is dropped, unless the old rules still use it: it may then get its first key at any moment. */
static struct rule_limiter *limiter_to_keep(const struct rule_state *old, enum limiter_kind kind,
                                            const struct rule *old_rule, struct moment now)
{
	struct rule_limiter *limiter = old ? old->limiters[kind] : NULL;
	const bool may_get_keys =
	        limiter && state_needs(old, kind) &&
	        (kind != LIMITER_KEY_OVERRIDES || old_rule->key_override_count || old->overridden_count);
	return may_get_keys || (limiter && ps_rule_limiter_has_keys(limiter, now)) ? limiter : NULL;
}

static int open_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	const struct penstock_engine *old_engine = engine->reload->old;
	struct state_change *change = &engine->reload->changes[index];
	const struct rule_state *old = change->old;
	const struct rule *rule = engine_rule(engine, index);
	const struct rule *old_rule = old ? engine_rule(old_engine, (size_t)(old - old_engine->states)) : NULL;
	struct rule_state *state = &engine->states[index];
	if (!ps_rule_state_name(state, penstock_text(old ? old->name : rule->public.name)))
		return -ENOMEM;
	if (old) {
		ps_components_share(engine, rule, state, old_rule, old);
		state->store_until_ns = state_store_until(old, now);
	}
	int status = 0;
	for (enum limiter_kind kind = 0; !status && kind < LIMITER_KINDS; kind++) {
		struct rule_limiter *limiter = limiter_to_keep(old, kind, old_rule, now);
		const struct limiter_spec spec = ps_limiter_spec(engine, rule, limiter, kind);
		state->needed |= (unsigned)(spec.limit_set.count > 0) << kind;
		status = ps_rule_limiter_begin_change(&change->limiters[kind], limiter, &spec, now);
		state->limiters[kind] = change->limiters[kind].limiter;
	}
	if (!status && rule)
		status = ps_components_open(engine, rule, state);
	return status ? status : ps_rule_state_index(engine, rule, state);
}

/* Give each new rule the old state of the same name. Old states that no rule takes are kept after those, while they are
 * live. Returns: the number of states, or SIZE_MAX if memory ran out. */
static size_t pair_states(const struct penstock_rules *rules, const struct penstock_engine *old,
                          struct state_change *changes, struct moment now)
{
	struct arena arena = { 0 };
	struct map names = { 0 };
	size_t count = rules->count;
	for (uint32_t i = 0; old && i < rules->count; i++)
		ps_map_add(&names, &arena, penstock_text(rules->rules[i].public.name), i);
	for (size_t i = 0; old && i < old->state_count; i++) {
		const uint32_t index = ps_map_get(&names, penstock_text(old->states[i].name));
		if (index != MAP_NONE)
			changes[index].old = &old->states[i];
		else if (i < old->rules->count || ps_rule_state_is_live(&old->states[i], now))
			changes[count++].old = &old->states[i];
	}
	count = arena.exhausted ? SIZE_MAX : count;
	ps_arena_free(&arena);
	return count;
}

/* The memory that keys take in limiters which no rule uses any more. */
static size_t unneeded_bytes(const struct penstock_engine *engine)
{
	size_t bytes = 0;
	for (const struct rule_state *state = engine->states; state < engine->states + engine->state_count; state++)
		for (enum limiter_kind kind = 0; kind < LIMITER_KINDS; kind++) {
			const struct rule_limiter *limiter = state_needs(state, kind) ? NULL : state->limiters[kind];
			if (limiter)
				bytes += excess(ps_keyed_limiter_usage(limiter->keyed_limiter).bytes,
				                ps_keyed_limiter_min_bytes(limiter->limit_set.limits,
				                                           limiter->limit_set.count));
		}
	return bytes;
}

/* Rules that come and go could otherwise pile up keys without end. */
static bool keeps_too_much(const struct penstock_engine *engine, const struct penstock_engine *old)
{
	const size_t before = unneeded_bytes(old);
	return before > engine->rules->memory_bytes && unneeded_bytes(engine) > before;
}

static void end_reload(struct penstock_engine *engine)
{
	struct reload *reload = engine->reload;
	for (size_t i = 0; i < reload->count; i++)
		for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
			ps_rule_limiter_end_change(&reload->changes[i].limiters[kind]);
	penstock_engine_free(reload->old);
	free(reload);
	engine->reload = NULL;
}

static size_t common_bytes_of(const struct penstock_engine *engine)
{
	return engine->rules->common_bytes - (engine->shared ? engine->rules->store_bytes : 0);
}

int ps_reload_begin(struct penstock_engine *engine, struct penstock_engine *old)
{
	const size_t most = engine->rules->count + (old ? old->state_count : 0);
	struct reload *reload = calloc(1, sizeof(*reload) + most * sizeof(struct state_change));
	if (!reload)
		return -ENOMEM;
	if (old)
		old->references++;
	reload->old = old;
	engine->reload = reload;
	engine->common->budget.total_bytes = common_bytes_of(engine);
	const struct moment now = clock_now(&engine->clock);
	const size_t count = pair_states(engine->rules, old, reload->changes, now);
	if (count == SIZE_MAX || !(engine->states = calloc(count + 1, sizeof(*engine->states))))
		return -ENOMEM;
	engine->state_count = reload->count = count;
	int status = 0;
	for (size_t i = 0; !status && i < count; i++)
		status = open_state(engine, i, now);
	if (!old)
		end_reload(engine);
	return !status && old && keeps_too_much(engine, old) ? -ENOSPC : status;
}

/* Give each limiter its share of the engine's `memory`. */
static void allot_memory(struct penstock_engine *engine)
{
	engine->common->budget.total_bytes = common_bytes_of(engine);
	for (size_t i = 0; i < engine->state_count; i++)
		for (enum limiter_kind kind = 0; kind < LIMITER_KINDS; kind++) {
			const struct rule_limiter *limiter = engine->states[i].limiters[kind];
			if (!limiter)
				continue;
			const struct limiter_spec spec = ps_limiter_spec(engine, engine_rule(engine, i), limiter, kind);
			ps_rule_limiter_allot(limiter, &spec);
		}
}

void ps_reload_abandon(struct penstock_engine *engine)
{
	if (!engine->reload)
		return;
	if (engine->reload->old)
		allot_memory(engine->reload->old);
	end_reload(engine);
}

/* ---- Taking over ---- */

/* The part of taking over that can fail. It changes nothing that the old engine admits. */
static int prepare_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	const struct rule *rule = engine_rule(engine, index);
	struct rule_state *state = &engine->states[index];
	int status = 0;
	for (size_t kind = 0; !status && kind < LIMITER_KINDS; kind++)
		status = ps_rule_limiter_copy_keys(&engine->reload->changes[index].limiters[kind], now);
	if (!status && rule && rule->room)
		status = ps_room_prepare(state->room, rule->room, now);
	return status ? status : ps_rule_state_index(engine, rule, state);
}

static void commit_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	struct state_change *change = &engine->reload->changes[index];
	const struct rule *rule = engine_rule(engine, index);
	struct rule_state *state = &engine->states[index];
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++)
		ps_rule_limiter_commit_change(&change->limiters[kind], now);
	if (!rule)
		return;
	if (rule->room)
		ps_room_change(state->room, rule->room, now);
	if (state->guard.gate && change->old)
		ps_gate_configure(state->guard.gate, &rule->guard->gate);
	if (state->guard.breaker && change->old && change->old->guard.breaker)
		ps_breaker_inherit(state->guard.breaker, change->old->guard.breaker, &rule->guard->breaker);
	ps_move_overridden_keys(engine, rule, now);
}

int penstock_engine_take_over(struct penstock_engine *engine)
{
	if (!engine->reload)
		return 0;
	const struct moment now = clock_now(&engine->clock);
	for (size_t i = 0; i < engine->state_count; i++) {
		const int status = prepare_state(engine, i, now);
		if (status)
			return status;
	}
	for (size_t i = 0; i < engine->state_count; i++)
		commit_state(engine, i, now);
	allot_memory(engine);
	engine->reload->old->is_replaced = true;
	engine->generation = engine->reload->old->generation + 1;
	engine->in_force_ns = now.monotonic_ns;
	end_reload(engine);
	return 0;
}
