#include "rules/state/succession.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "rules/room/room.h"
#include "rules/state/carry.h"

struct succession {
	struct penstock_engine *old;
	const struct rule *namesakes[]; /* by new rule: the old one, or NULL */
};

void ps_keep_calendars(struct penstock_engine *engine, const struct rule *rule)
{
	struct holding *holding = engine->states[rule->public.index].holdings[PIECE_LEDGER];
	penstock_rules_free(holding->rules);
	holding->rules = NULL;
	for (size_t i = 0; !holding->rules && i < rule->limit_count; i++)
		if (rule->limits[i].calendar) {
			holding->rules = engine->rules;
			engine->rules->references++;
		}
}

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

static int inherit(struct penstock_engine *engine, const struct rule *rule, const struct rule *namesake)
{
	struct rule_state *state = &engine->states[rule->public.index];
	const struct rule_state *old = &engine->succession->old->states[namesake->public.index];
	state->tally = share(state, old, PIECE_TALLY);
	if (same_key(&namesake->public, &rule->public))
		state->hot_keys = share(state, old, PIECE_HOT_KEYS);
	if (rule->room && old->room && (old->room->link != NULL) == (engine->shared && rule->is_shared))
		state->room = share(state, old, PIECE_ROOM);
	if (rule->guard && namesake->guard)
		ps_guard_inherit(engine, rule, engine->succession->old, namesake);

	const struct ledger_terms before = terms_of(namesake), after = terms_of(rule);
	if (!old->ledger || !rule_has_ledger(engine, rule) || !terms_share_a_ledger(&before, &after))
		return 0;
	state->ledger = share(state, old, PIECE_LEDGER);
	const struct ledger_options options = rule_ledger_options(engine, rule);
	return ps_ledger_prepare(state->ledger, &options, clock_now(&engine->clock));
}

static bool find_namesakes(const struct penstock_rules *old, const struct penstock_rules *rules,
                           const struct rule **namesakes)
{
	struct arena arena = { 0 };
	struct map names = { 0 };
	for (uint32_t i = 0; i < old->count; i++)
		ps_map_add(&names, &arena, penstock_text(old->rules[i].public.name), i);
	for (size_t i = 0; i < rules->count; i++) {
		const uint32_t index = ps_map_get(&names, penstock_text(rules->rules[i].public.name));
		namesakes[i] = index == MAP_NONE ? NULL : &old->rules[index];
	}
	const bool complete = !arena.exhausted;
	ps_arena_free(&arena);
	return complete;
}

int ps_succession_begin(struct penstock_engine *engine, struct penstock_engine *old)
{
	const struct penstock_rules *rules = engine->rules;
	struct succession *succession = malloc(sizeof(*succession) + rules->count * sizeof(struct rule *));
	if (!succession)
		return -ENOMEM;
	old->references++;
	succession->old = old;
	engine->succession = succession;
	engine->secret = old->secret;
	ps_clock_init(&engine->clock, old->clock.custom.monotonic_ns ? &old->clock.custom : NULL);
	engine->clock.lead_ns = old->clock.lead_ns;
	engine->lineage = old->lineage;
	engine->lineage_holding = ps_holding_share(old->lineage_holding);
	engine->lineage->budget.total_bytes = rules->common_bytes;

	int status = find_namesakes(old->rules, rules, succession->namesakes) ? 0 : -ENOMEM;
	for (size_t i = 0; !status && i < rules->count; i++)
		if (succession->namesakes[i])
			status = inherit(engine, &rules->rules[i], succession->namesakes[i]);
	return status;
}

static void allot_memory(struct penstock_engine *engine)
{
	const struct penstock_rules *rules = engine->rules;
	engine->lineage->budget.total_bytes = rules->common_bytes;
	for (size_t i = 0; i < rules->count; i++) {
		const struct ledger_options options = rule_ledger_options(engine, &rules->rules[i]);
		if (engine->states[i].ledger)
			ps_ledger_allot(engine->states[i].ledger, &options);
	}
}

/* in_force: this engine, or the one that it was to follow. */
static void end_succession(struct penstock_engine *engine, struct penstock_engine *in_force)
{
	allot_memory(in_force);
	penstock_engine_free(engine->succession->old);
	free(engine->succession);
	engine->succession = NULL;
}

void ps_succession_abandon(struct penstock_engine *engine)
{
	if (engine->succession)
		end_succession(engine, engine->succession->old);
}

/* A look moves a key to the limit that it comes with. */
void ps_move_pinned_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now)
{
	struct ledger *ledger = engine->states[rule->public.index].ledger;
	for (size_t i = 0; ledger && i < rule->pin_count; i++) {
		const struct pin *pin = &rule->pins[i];
		if (!pin->key.length)
			continue;
		struct charge look = { ledger, engine_key(engine, pin->key), .limit_index = pin->limit_index };
		ps_ledger_decide(&look, 1, now, false);
	}
}

static int carry_keys(struct penstock_engine *engine, const struct rule *rule, const struct rule *namesake,
                      struct moment now)
{
	struct ledger *from = engine->succession->old->states[namesake->public.index].ledger;
	struct ledger *to = engine->states[rule->public.index].ledger;
	const struct ledger_terms before = terms_of(namesake), after = terms_of(rule);
	if (!from || !to || (from == to && ps_terms_equal(&before, &after)))
		return 0;
	if (from != to)
		return ps_carry_across(from, &before, to, &after, now);
	const int status = ps_carry_in_place(to, &before, &after, now);
	if (!status)
		ps_keep_calendars(engine, rule);
	return status;
}

int penstock_engine_take_over(struct penstock_engine *engine)
{
	if (!engine->succession)
		return 0;
	const struct moment now = clock_now(&engine->clock);
	for (size_t i = 0; i < engine->rules->count; i++) {
		const struct rule *rule = &engine->rules->rules[i], *namesake = engine->succession->namesakes[i];
		int status = namesake ? carry_keys(engine, rule, namesake, now) : 0;
		if (!status && rule->room)
			status = ps_room_change(engine->states[i].room, rule->room, now);
		if (!status && rule->guard && namesake && namesake->guard)
			status = ps_guard_take_over(engine, rule, engine->succession->old, namesake);
		if (status)
			return status;
		ps_move_pinned_keys(engine, rule, now);
	}
	end_succession(engine, engine);
	return 0;
}
