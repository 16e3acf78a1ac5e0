/* Reading the state file. Keys are loaded under the limits that they were saved with, and then carried to the present
 * ones as in a reload. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "core/transfer.h"
#include "rules/room/room.h"
#include "rules/room/wire.h"
#include "rules/state/carry.h"
#include "rules/state/file.h"
#include "rules/state/limit_words.h"
#include "rules/state/override.h"
#include "rules/state/succession.h"
#include "rules/text.h"

static uint64_t take_number(struct wire *reader)
{
	uint64_t number = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		const uint64_t byte = wire_take(reader, 1);
		number |= (byte & 0x7f) << shift;
		if (byte < 0x80)
			return number;
	}
	reader->failed = true;
	return 0;
}

static struct penstock_text take_text(struct wire *reader)
{
	return wire_bytes(reader, take_number(reader));
}

const char *ps_state_open(struct penstock_text bytes, struct saved_state *state)
{
	if (bytes.length <= STATE_MAGIC_BYTES + STATE_CHECKSUM_BYTES ||
	    memcmp(bytes.bytes, STATE_MAGIC, STATE_MAGIC_BYTES) != 0)
		return "is damaged, or is no state file";
	const struct penstock_text content = text_head(bytes, bytes.length - STATE_CHECKSUM_BYTES);
	struct wire reader = { .rest = text_from(content, STATE_MAGIC_BYTES) };
	if (take_number(&reader) != STATE_FORMAT)
		return "is in a format that this version of Penstock does not know";
	unsigned char checksum[STATE_CHECKSUM_BYTES];
	crypto_generichash(checksum, sizeof(checksum), (const unsigned char *)content.bytes, content.length, NULL, 0);
	if (memcmp(checksum, content.bytes + content.length, sizeof(checksum)) != 0)
		return "is damaged: its checksum is wrong";
	state->saved_at.monotonic_ns = (int64_t)take_number(&reader);
	state->saved_at.unix_ns = (int64_t)take_number(&reader);
	const struct penstock_text secret = wire_bytes(&reader, sizeof(state->secret));
	memcpy(&state->secret, secret.bytes, secret.length);
	state->notes = take_text(&reader);
	state->records = reader.rest;
	return reader.failed ? "is damaged" : NULL;
}

struct loader {
	struct wire reader;
	struct penstock_engine *engine;
	struct state_guest *guest;
	struct moment now;
	struct arena arena;
	uint64_t words[TRANSFER_WORDS_MAX];
};

/* Returns: false at the end of the list. */
static bool take_key(struct wire *reader, uint64_t *words, struct saved_key *key)
{
	*key = (struct saved_key){ .word_count = take_number(reader), .words = words };
	if (!key->word_count)
		return false;
	reader->failed |= key->word_count > TRANSFER_WORDS_MAX;
	if (reader->failed)
		return false;
	key->key.low = wire_take(reader, 8);
	key->key.high = (uint32_t)wire_take(reader, 4);
	key->limit_index = (uint32_t)take_number(reader);
	for (size_t i = 0; i < key->word_count; i++)
		words[i] = take_number(reader);
	return !reader->failed;
}

struct key_list {
	struct wire start;
	size_t count, most_words;
};

static struct key_list skip_keys(struct loader *loader)
{
	struct key_list list = { .start = loader->reader };
	for (struct saved_key key; take_key(&loader->reader, loader->words, &key); list.count++)
		list.most_words = greatest(list.most_words, key.word_count);
	return list;
}

static int import_keys(struct loader *loader, struct key_list list, struct ledger *ledger)
{
	ps_ledger_expect(ledger, list.count);
	int status = 0;
	for (struct saved_key key; !status && take_key(&list.start, loader->words, &key);)
		status = ps_ledger_import(ledger, &key);
	return status;
}

/* Every key is loaded, even if `memory` has been lowered; only new ones are refused then. A sliding window's key may
 * still have more records than its limit makes, from one that it had before. */
static int open_ledger_for(struct loader *loader, const struct ledger_terms *saved, struct key_list list,
                           struct ledger **ledger)
{
	struct penstock_limit widest = *saved->limits;
	if (widest.algorithm == PENSTOCK_SLIDING_WINDOW)
		widest = (struct penstock_limit){ PENSTOCK_SLIDING_WINDOW, list.most_words / 2, PENSTOCK_DAY,
			                          .slots = (uint32_t)least(list.most_words / 2, PENSTOCK_SLOTS_MAX) };
	const size_t few_keys_bytes =
	        greatest(ps_ledger_least_bytes(saved->limits, saved->count), ps_ledger_least_bytes(&widest, 1));
	const size_t bytes = loader->engine->rules->memory_bytes + few_keys_bytes * (list.count / 4 + 2);
	const int status =
	        ps_ledger_new(&(struct ledger_options){ saved->limits, saved->count, .own_bytes = bytes }, ledger);
	return status ? status
	              : ps_ledger_prepare(*ledger, &(struct ledger_options){ &widest, 1, .own_bytes = bytes },
	                                  loader->now);
}

static int take_terms(struct loader *loader, struct ledger_terms *terms)
{
	struct wire *reader = &loader->reader;
	const uint64_t decimals = take_number(reader), count = take_number(reader);
	if (decimals > DECIMALS_MAX || !count || count > reader->rest.length / LIMIT_WORDS)
		return -EINVAL;
	struct penstock_limit *limits = ps_arena_zeroed(&loader->arena, count, sizeof(*limits));
	for (size_t i = 0; limits && i < count; i++) {
		struct limit_words words;
		for (size_t word = 0; word < LIMIT_WORDS; word++)
			words.at[word] = take_number(reader);
		limits[i] = limit_of_words(&words);
	}
	*terms = (struct ledger_terms){ limits, count, (unsigned)decimals };
	return limits ? 0 : -ENOMEM;
}

/* If the loaded ledger can go on as the rule's, the two change places. */
static int carry_loaded(struct loader *loader, const struct rule *rule, struct ledger **loaded,
                        const struct ledger_terms *saved)
{
	struct rule_state *state = &loader->engine->states[rule->public.index];
	const struct ledger_terms terms = terms_of(rule);
	if (!terms_share_a_ledger(saved, &terms))
		return ps_carry_across(*loaded, saved, state->ledger, &terms, loader->now);
	const struct ledger_options options = rule_ledger_options(loader->engine, rule);
	int status = ps_ledger_prepare(*loaded, &options, loader->now);
	if (!status && !ps_terms_equal(saved, &terms))
		status = ps_carry_in_place(*loaded, saved, &terms, loader->now);
	if (status)
		return status;
	ps_ledger_allot(*loaded, &options);
	struct ledger *empty = state->ledger;
	state->holdings[PIECE_LEDGER]->object = state->ledger = *loaded;
	*loaded = empty;
	return 0;
}

static int load_keys(struct loader *loader, const struct rule *rule)
{
	struct ledger_terms saved;
	int status = take_terms(loader, &saved);
	const struct key_list list = skip_keys(loader);
	if (status || !list.count || !rule || !loader->engine->states[rule->public.index].ledger)
		return status;
	struct ledger *loaded = NULL;
	if (!(status = open_ledger_for(loader, &saved, list, &loaded)) && !(status = import_keys(loader, list, loaded)))
		status = carry_loaded(loader, rule, &loaded, &saved);
	ps_ledger_free(loaded);
	ps_move_pinned_keys(loader->engine, rule, loader->now);
	return status;
}

/* A lockout ends when it was going to, whatever block_for is now. */
static int load_lockouts(struct loader *loader, const struct rule_state *state)
{
	const struct key_list list = skip_keys(loader);
	return state->ledger && state->guard.lockouts ? import_keys(loader, list, state->guard.lockouts) : 0;
}

static int load_room(struct loader *loader, const struct rule_state *state)
{
	const struct penstock_text bytes = take_text(&loader->reader);
	return state->room && !state->room->link ? ps_room_load(state->room, bytes, loader->now.unix_ns) : 0;
}

static int load_guest_list(struct loader *loader)
{
	struct key_list list = skip_keys(loader);
	int status = 0;
	for (struct saved_key key; loader->guest && !status && take_key(&list.start, loader->words, &key);)
		status = loader->guest->import(loader->guest, &key, list.count);
	return status;
}

static int load_record(struct loader *loader, uint64_t kind)
{
	static const struct rule_state of_no_rule;
	arena_clear(&loader->arena);
	const char *name = ps_arena_copy(&loader->arena, take_text(&loader->reader));
	if (!name)
		return -ENOMEM;
	const struct penstock_rule *rule = ps_rules_find(loader->engine->rules, name);
	const struct rule_state *state = rule ? &loader->engine->states[rule->index] : &of_no_rule;
	switch (kind) {
	case RECORD_KEYS:
		return load_keys(loader, rule_of(rule));
	case RECORD_LOCKOUTS:
		return load_lockouts(loader, state);
	case RECORD_ROOM:
		return load_room(loader, state);
	case RECORD_GUEST:
		return load_guest_list(loader);
	default:
		return -EINVAL;
	}
}

int ps_state_load(struct penstock_engine *engine, const struct saved_state *state, struct state_guest *guest)
{
	struct loader *loader = calloc(1, sizeof(*loader));
	if (!loader)
		return -ENOMEM;
	ps_state_prepare(engine);
	engine->secret = state->secret;
	ps_clock_resume(&engine->clock, state->saved_at);
	loader->reader.rest = state->records;
	loader->engine = engine;
	loader->guest = guest;
	loader->now = clock_now(&engine->clock);
	int status = 0;
	for (uint64_t kind; !status && (kind = take_number(&loader->reader)) != RECORD_END;)
		status = load_record(loader, kind);
	if (!status && (loader->reader.failed || loader->reader.rest.length))
		status = -EINVAL;
	ps_arena_free(&loader->arena);
	free(loader);
	return status;
}
