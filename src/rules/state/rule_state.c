#include <errno.h>
#include <stdlib.h>

#include "core/guard/breaker.h"
#include "rules/engine.h"
#include "rules/room/room.h"
#include "rules/wait/queue.h"

enum {
	TOTAL_HOT_KEY_SETS = 4096, /* for all rules together: 6 MiB, in which some 20,000 keys are counted exactly */
	OVERRIDE_SHARE = 16,       /* an operator's limits get one part in this many of the rule's own memory again, */
	OVERRIDE_LEAST_TABLES = 128, /* and at least this many times the smallest table, which is a thousand keys */
};

/* ---- Usages ---- */

static struct usage_need rate_need(const struct rule *rule, const struct usage *old, enum usage_kind kind)
{
	struct usage_need need = { .terms = { rule->limits, rule->limit_count, rule->public.decimals },
		                   .own_bytes = rule->own_bytes,
		                   .evict = rule->evict };
	if (kind == USAGE_MAIN)
		need.terms.count = rule->file_limit_count;
	else if (kind == USAGE_PINNED ? rule->pin_count || old : rule->limit_count > rule->file_limit_count)
		need.own_bytes =
		        greatest(rule->own_bytes / OVERRIDE_SHARE,
		                 OVERRIDE_LEAST_TABLES * ps_ledger_least_bytes(rule->limits, rule->limit_count));
	else
		need.terms.count = 0;
	return ps_terms_slowest(&need.terms) ? need : (struct usage_need){ 0 };
}

struct usage_need ps_state_need(const struct penstock_engine *engine, const struct rule *rule, const struct usage *old,
                                enum usage_kind kind)
{
	struct usage_need need = { 0 };
	const bool is_local = rule && rule_is_local(engine, rule);
	if (is_local && kind != USAGE_LOCKOUTS)
		need = rate_need(rule, old, kind);
	else if (is_local && guard_locks_out(rule->guard))
		need = (struct usage_need){ { &rule->guard->lockout.limit, 1, 0 },
			                    .own_bytes = rule->guard->lockout.own_bytes };
	need.rules = engine->rules;
	need.shared = !need.terms.count || rule->competes ? &engine->lineage->budget : NULL;
	return need;
}

struct key_collection {
	struct key_export export;
	struct rule_state *state;
	size_t room;
};

static void collect_key(struct key_export *export, const struct saved_key *saved)
{
	const struct key_collection *collection = (struct key_collection *)export;
	struct rule_state *state = collection->state;
	if (state->pinned_count < collection->room)
		state->pinned_keys[state->pinned_count++] = saved->key;
}

static int compare_keys(const void *first, const void *second)
{
	return memcmp(first, second, sizeof(struct key));
}

static int list_pinned_keys(struct rule_state *state, struct ledger *ledger, struct moment now)
{
	const size_t room = ps_ledger_usage(ledger).keys + 1;
	struct key_collection *collection = calloc(1, sizeof(*collection));
	if (!collection || !(state->pinned_keys = calloc(room, sizeof(struct key)))) {
		free(collection);
		return -ENOMEM;
	}
	collection->export.take = collect_key;
	collection->state = state;
	collection->room = room;
	while (ps_ledger_export(ledger, &collection->export, now))
		continue;
	free(collection);
	qsort(state->pinned_keys, state->pinned_count, sizeof(struct key), compare_keys);
	return 0;
}

bool ps_state_has_pinned(const struct rule_state *state, struct key key)
{
	return state->pinned_count && bsearch(&key, state->pinned_keys, state->pinned_count, sizeof(key), compare_keys);
}

static bool all_limits_count(const struct rule *rule)
{
	for (size_t i = 0; rule->has_rate && i < rule->limit_count; i++)
		if (!limit_counts(&rule->limits[i]))
			return false;
	return true;
}

static int64_t former_scope_until(struct penstock_engine *engine, const struct rule *rule,
                                  const struct rule_state *state)
{
	if (!engine->shared || !rule->has_rate || rule->public.shadow)
		return 0;
	if (rule_is_local(engine, rule))
		return state->store_until_ns;
	int64_t lifetime_ns = 0;
	for (size_t kind = 0; kind < USAGE_KINDS; kind++)
		if (state->usages[kind])
			lifetime_ns = later(lifetime_ns, ps_terms_lifetime_ns(&state->usages[kind]->terms));
	return lifetime_ns ? clock_now(&engine->clock).unix_ns + lifetime_ns : 0;
}

int ps_rule_state_index(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (!rule)
		return 0;
	struct usage *const *usages = state->usages;
	state->ledger = state_needs(state, USAGE_MAIN) ? usages[USAGE_MAIN]->ledger : NULL;
	if (state_needs(state, USAGE_LOCKOUTS))
		state->guard.lockouts = usages[USAGE_LOCKOUTS]->ledger;
	free(state->pinned_keys);
	state->pinned_keys = NULL;
	state->pinned_count = 0;
	const int status = state_needs(state, USAGE_PINNED)
	                           ? list_pinned_keys(state, usages[USAGE_PINNED]->ledger, clock_now(&engine->clock))
	                           : 0;
	state->former_until_ns = former_scope_until(engine, rule, state);
	state->is_plain = rule->limit_count == rule->file_limit_count && !state->pinned_count &&
	                  all_limits_count(rule) && !state->former_until_ns;
	return status;
}

void ps_move_pinned_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now)
{
	const struct rule_state *state = &engine->states[rule->public.index];
	for (size_t i = 0; state->ledger && i < rule->pin_count; i++) {
		const struct pin *pin = &rule->pins[i];
		if (!pin->key.length)
			continue;
		const struct key key = engine_key(engine, pin->key);
		const struct penstock_limit *limit = &rule->limits[pin->limit_index];
		if (limit_counts(limit) &&
		    !override_counts_apart(limit, &rule->limits[ps_ledger_limit_index(state->ledger, key)]))
			ps_ledger_move(state->ledger, state->usages[USAGE_PINNED]->ledger, key, pin->limit_index, now);
	}
}

/* ---- The other pieces ---- */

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

static void free_queues(void *queues)
{
	ps_queues_free(queues);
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

static int open_queues(const struct rule *rule, struct rule_state *state)
{
	if (state->queues || !rule_can_delay(rule))
		return 0;
	state->queues = ps_queues_new();
	return ps_hold(&state->holdings[PIECE_QUEUES], state->queues, free_queues) ? 0 : -ENOMEM;
}

static int open_room(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	if (state->room || !rule->room)
		return 0;
	const int status = ps_room_new(rule->room, !rule_is_local(engine, rule), &state->room);
	return status || ps_hold(&state->holdings[PIECE_ROOM], state->room, free_room) ? status : -ENOMEM;
}

static void note_store(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	const bool locks_out = guard_locks_out(rule->guard);
	state->former_rate = rule->shared;
	/* A rule may have been made local because the store is down. */
	state->former_rate.on_failure = PENSTOCK_FAILURE_ALLOW;
	if (!rule->has_rate || rule_is_local(engine, rule))
		return;
	state->store_lifetime_ns =
	        later(locks_out ? rule->guard->lockout.limit.period_ns : 0,
	              ps_terms_lifetime_ns(&(struct ledger_terms){ rule->limits, rule->limit_count, 0 }));
}

int ps_rule_state_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	note_store(engine, rule, state);
	int status = open_counts(engine, rule, state);
	if (!status)
		status = open_queues(rule, state);
	if (!status && rule->guard)
		status = ps_guard_open(engine, rule);
	return status ? status : open_room(engine, rule, state);
}

bool ps_rule_state_name(struct rule_state *state, struct penstock_text name)
{
	if (!(state->name = calloc(name.length + 1, 1)))
		return false;
	memcpy(state->name, name.bytes, name.length);
	for (size_t kind = 0; kind < USAGE_KINDS; kind++)
		state->journal_names[kind] = ps_journal_name(state->name) + (*ps_usage_suffixes[kind] ? kind : 0);
	return true;
}

bool ps_rule_state_is_live(const struct rule_state *state, struct moment now)
{
	for (size_t kind = 0; kind < USAGE_KINDS; kind++)
		if (state->usages[kind] && ps_usage_has_keys(state->usages[kind], now))
			return true;
	const struct guard_state *guard = &state->guard;
	return state->store_until_ns > now.unix_ns || (guard->gate && penstock_gate_status(guard->gate).in_flight) ||
	       (guard->breaker && ps_breaker_status(guard->breaker, now.monotonic_ns).retry_after_ns) ||
	       (state->room && ps_room_waiting(state->room, now.unix_ns));
}

void ps_rule_state_close(struct rule_state *state)
{
	for (size_t piece = 0; piece < PIECE_COUNT; piece++)
		ps_holding_release(state->holdings[piece]);
	for (size_t kind = 0; kind < USAGE_KINDS; kind++)
		ps_usage_release(state->usages[kind]);
	free(state->pinned_keys);
	free(state->name);
}
