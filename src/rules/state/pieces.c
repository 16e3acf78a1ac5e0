/* Making the pieces of a rule's state. */
#include <errno.h>
#include <stdlib.h>

#include "rules/room/room.h"
#include "rules/state/succession.h"

enum {
	TOTAL_HOT_KEY_SETS = 4096
}; /* for all rules together: 6 MiB, in which some 20,000 keys are counted exactly */

static void free_ledger(void *ledger)
{
	ps_ledger_free(ledger);
}

static void free_hot_keys(void *tracker)
{
	ps_hot_keys_free(tracker);
}

static void free_tally(void *tally)
{
	ps_tally_destroy(tally);
	free(tally);
}

static void free_room(void *room)
{
	ps_room_free(room);
}

static int open_counts(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (!state->tally && (state->tally = malloc(sizeof(*state->tally))))
		ps_tally_init(state->tally);
	if (!ps_hold(&state->holdings[PIECE_TALLY], state->tally, free_tally))
		return -ENOMEM;
	if (!rule->hot_key_sets || state->hot_keys)
		return 0;
	const size_t wanted = engine->total_hot_keys ? TOTAL_HOT_KEY_SETS / engine->rules->keyed_count : 0;
	state->hot_keys = ps_hot_keys_new(greatest(wanted, rule->hot_key_sets), !engine->total_hot_keys);
	return ps_hold(&state->holdings[PIECE_HOT_KEYS], state->hot_keys, free_hot_keys) ? 0 : -ENOMEM;
}

static int open_ledger(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (state->ledger || !rule_has_ledger(engine, rule))
		return 0;
	const struct ledger_options options = rule_ledger_options(engine, rule);
	const int status = ps_ledger_new(&options, &state->ledger);
	if (status || !ps_hold(&state->holdings[PIECE_LEDGER], state->ledger, free_ledger))
		return status ? status : -ENOMEM;
	ps_keep_calendars(engine, rule);
	return 0;
}

static int open_room(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (state->room || !rule->room)
		return 0;
	const int status = ps_room_new(rule->room, engine->shared && rule->is_shared, &state->room);
	return status || ps_hold(&state->holdings[PIECE_ROOM], state->room, free_room) ? status : -ENOMEM;
}

int ps_rule_state_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	state->journal_name = ps_journal_name(rule->public.name);
	int status = open_counts(engine, rule, state);
	if (!status)
		status = open_ledger(engine, rule, state);
	if (!status && rule->guard)
		status = ps_guard_open(engine, rule);
	return status ? status : open_room(engine, rule, state);
}
