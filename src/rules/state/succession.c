#include "rules/state/succession.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "rules/room/room.h"

struct handover {
	const struct rule_state *old; /* or NULL */
	struct usage_change changes[USAGE_KINDS];
};

struct succession {
	struct penstock_engine *old;
	size_t count;
	struct handover handovers[]; /* by the new engine's state */
};

/* ---- Sharing ---- */

static bool same_key(const struct penstock_rule *old, const struct penstock_rule *rule)
{
	for (size_t i = 0; old->key_count == rule->key_count && i < rule->key_count; i++)
		if (strcasecmp(old->key[i], rule->key[i]) != 0)
			return false;
	return old->key_count == rule->key_count;
}

static void *share(struct rule_state *state, const struct rule_state *old, enum piece piece)
{
	state->holdings[piece] = ps_holding_share(old->holdings[piece]);
	return state->holdings[piece] ? state->holdings[piece]->object : NULL;
}

/* A place in a queue means nothing under another algorithm, unit or scope. */
static uint64_t queue_form(const struct penstock_engine *engine, const struct rule *rule)
{
	return rule->limits->algorithm << 8 | rule->public.decimals << 1 | rule_is_local(engine, rule);
}

static void share_pieces(struct penstock_engine *engine, size_t index, const struct rule_state *old)
{
	const struct penstock_engine *old_engine = engine->succession->old;
	const struct rule *rule = engine_rule(engine, index);
	const struct rule *old_rule = engine_rule(old_engine, (size_t)(old - old_engine->states));
	struct rule_state *state = &engine->states[index];
	if (rule)
		state->tally = share(state, old, PIECE_TALLY);
	if (rule && old_rule && same_key(&old_rule->public, &rule->public))
		state->hot_keys = share(state, old, PIECE_HOT_KEYS);
	if (rule && rule_can_delay(rule) && old->queue_form == state->queue_form)
		state->queues = share(state, old, PIECE_QUEUES);
	if (old->room && (!rule || (rule->room && !old->room->link == rule_is_local(engine, rule))))
		state->room = share(state, old, PIECE_ROOM);
	ps_guard_inherit(engine, rule, state, old);
}

/* One that the old rules count in may get its first key at any moment. */
static struct usage *usage_to_follow(const struct rule_state *old, enum usage_kind kind, const struct rule *old_rule,
                                     struct moment now)
{
	struct usage *usage = old ? old->usages[kind] : NULL;
	const bool may_get_keys =
	        usage && state_needs(old, kind) && (kind != USAGE_PINNED || old_rule->pin_count || old->pinned_count);
	return may_get_keys || (usage && ps_usage_has_keys(usage, now)) ? usage : NULL;
}

static int open_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	const struct penstock_engine *old_engine = engine->succession->old;
	struct handover *handover = &engine->succession->handovers[index];
	const struct rule_state *old = handover->old;
	const struct rule *rule = engine_rule(engine, index);
	const struct rule *old_rule = old ? engine_rule(old_engine, (size_t)(old - old_engine->states)) : NULL;
	struct rule_state *state = &engine->states[index];
	if (!ps_rule_state_name(state, penstock_text(old ? old->name : rule->public.name)))
		return -ENOMEM;
	state->queue_form = rule ? queue_form(engine, rule) : 0;
	if (old) {
		share_pieces(engine, index, old);
		state->store_until_ns = state_store_until(old, now);
	}
	int status = 0;
	for (enum usage_kind kind = 0; !status && kind < USAGE_KINDS; kind++) {
		struct usage *usage = usage_to_follow(old, kind, old_rule, now);
		const struct usage_need need = ps_state_need(engine, rule, usage, kind);
		state->needed |= (unsigned)(need.terms.count > 0) << kind;
		status = ps_usage_begin_change(&handover->changes[kind], usage, need, now, &state->usages[kind]);
	}
	if (!status && rule)
		status = ps_rule_state_open(engine, rule, state);
	return status ? status : ps_rule_state_index(engine, rule, state);
}

/* Each rule follows the state of its name. The others that are live come after the rules'. Returns: how many in all,
 * or SIZE_MAX if memory ran out. */
static size_t pair_states(const struct penstock_rules *rules, const struct penstock_engine *old,
                          struct handover *handovers, struct moment now)
{
	struct arena arena = { 0 };
	struct map names = { 0 };
	size_t count = rules->count;
	for (uint32_t i = 0; old && i < rules->count; i++)
		ps_map_add(&names, &arena, penstock_text(rules->rules[i].public.name), i);
	for (size_t i = 0; old && i < old->state_count; i++) {
		const uint32_t index = ps_map_get(&names, penstock_text(old->states[i].name));
		if (index != MAP_NONE)
			handovers[index].old = &old->states[i];
		else if (i < old->rules->count || ps_rule_state_is_live(&old->states[i], now))
			handovers[count++].old = &old->states[i];
	}
	count = arena.exhausted ? SIZE_MAX : count;
	ps_arena_free(&arena);
	return count;
}

/* The bytes that keys take in usages which no rule counts in, beyond those of empty ones. */
static size_t unneeded_bytes(const struct penstock_engine *engine)
{
	size_t bytes = 0;
	for (const struct rule_state *state = engine->states; state < engine->states + engine->state_count; state++)
		for (enum usage_kind kind = 0; kind < USAGE_KINDS; kind++) {
			const struct usage *usage = state_needs(state, kind) ? NULL : state->usages[kind];
			if (usage)
				bytes += excess(ps_ledger_usage(usage->ledger).bytes,
				                ps_ledger_least_bytes(usage->terms.limits, usage->terms.count));
		}
	return bytes;
}

/* Rules that come and go could otherwise pile up keys without end. */
static bool keeps_too_much(const struct penstock_engine *engine, const struct penstock_engine *old)
{
	const size_t before = unneeded_bytes(old);
	return before > engine->rules->memory_bytes && unneeded_bytes(engine) > before;
}

static void end_succession(struct penstock_engine *engine)
{
	struct succession *succession = engine->succession;
	for (size_t i = 0; i < succession->count; i++)
		for (size_t kind = 0; kind < USAGE_KINDS; kind++)
			ps_usage_end_change(&succession->handovers[i].changes[kind]);
	penstock_engine_free(succession->old);
	free(succession);
	engine->succession = NULL;
}

int ps_succession_begin(struct penstock_engine *engine, struct penstock_engine *old)
{
	const size_t most = engine->rules->count + (old ? old->state_count : 0);
	struct succession *succession = calloc(1, sizeof(*succession) + most * sizeof(struct handover));
	if (!succession)
		return -ENOMEM;
	if (old)
		old->references++;
	succession->old = old;
	engine->succession = succession;
	engine->lineage->budget.total_bytes = engine->rules->common_bytes;
	const struct moment now = clock_now(&engine->clock);
	const size_t count = pair_states(engine->rules, old, succession->handovers, now);
	if (count == SIZE_MAX || !(engine->states = calloc(count + 1, sizeof(*engine->states))))
		return -ENOMEM;
	engine->state_count = succession->count = count;
	int status = 0;
	for (size_t i = 0; !status && i < count; i++)
		status = open_state(engine, i, now);
	if (!old)
		end_succession(engine);
	return !status && old && keeps_too_much(engine, old) ? -ENOSPC : status;
}

void ps_allot_memory(struct penstock_engine *engine)
{
	engine->lineage->budget.total_bytes = engine->rules->common_bytes;
	for (size_t i = 0; i < engine->state_count; i++)
		for (enum usage_kind kind = 0; kind < USAGE_KINDS; kind++) {
			const struct usage *usage = engine->states[i].usages[kind];
			if (!usage)
				continue;
			const struct usage_need need = ps_state_need(engine, engine_rule(engine, i), usage, kind);
			ps_usage_allot(usage, &need);
		}
}

void ps_succession_abandon(struct penstock_engine *engine)
{
	if (!engine->succession)
		return;
	if (engine->succession->old)
		ps_allot_memory(engine->succession->old);
	end_succession(engine);
}

/* ---- Taking over ---- */

/* Nothing that the old engine admits changes here. */
static int prepare_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	const struct rule *rule = engine_rule(engine, index);
	struct rule_state *state = &engine->states[index];
	int status = 0;
	for (size_t kind = 0; !status && kind < USAGE_KINDS; kind++)
		status = ps_usage_copy_keys(&engine->succession->handovers[index].changes[kind], now);
	if (!status && rule && rule->room)
		status = ps_room_prepare(state->room, rule->room, now);
	return status ? status : ps_rule_state_index(engine, rule, state);
}

static void commit_state(struct penstock_engine *engine, size_t index, struct moment now)
{
	struct handover *handover = &engine->succession->handovers[index];
	const struct rule *rule = engine_rule(engine, index);
	struct rule_state *state = &engine->states[index];
	for (size_t kind = 0; kind < USAGE_KINDS; kind++)
		ps_usage_commit_change(&handover->changes[kind], now);
	if (!rule)
		return;
	if (rule->room)
		ps_room_change(state->room, rule->room, now);
	if (rule->guard && handover->old)
		ps_guard_take_over(rule, &state->guard, &handover->old->guard);
	ps_move_pinned_keys(engine, rule, now);
}

int penstock_engine_take_over(struct penstock_engine *engine)
{
	if (!engine->succession)
		return 0;
	const struct moment now = clock_now(&engine->clock);
	for (size_t i = 0; i < engine->state_count; i++) {
		const int status = prepare_state(engine, i, now);
		if (status)
			return status;
	}
	for (size_t i = 0; i < engine->state_count; i++)
		commit_state(engine, i, now);
	ps_allot_memory(engine);
	engine->succession->old->is_replaced = true;
	engine->generation = engine->succession->old->generation + 1;
	engine->in_force_ns = now.monotonic_ns;
	end_succession(engine);
	return 0;
}
