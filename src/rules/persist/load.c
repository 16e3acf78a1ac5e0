/* Reading the state file. Keys are loaded under the limits that they were saved with, and then migrated to the present
 * ones as in a reload. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "rules/engine/internal.h"
#include "rules/engine/limit_words.h"
#include "rules/persist/state_file.h"
#include "rules/room/room.h"
#include "util/wire.h"

static struct penstock_text take_text(struct wire_reader *reader)
{
	return wire_bytes(reader, wire_take_varint(reader));
}

const char *ps_state_parse(struct penstock_text bytes, struct saved_state *state)
{
	if (bytes.length <= STATE_MAGIC_BYTES + STATE_CHECKSUM_BYTES ||
	    memcmp(bytes.bytes, STATE_MAGIC, STATE_MAGIC_BYTES) != 0)
		return "is damaged, or is no state file";
	const struct penstock_text content = text_head(bytes, bytes.length - STATE_CHECKSUM_BYTES);
	struct wire_reader reader = { .rest = text_from(content, STATE_MAGIC_BYTES) };
	if (wire_take_varint(&reader) != STATE_FORMAT)
		return "is in a format that this version of Penstock does not know";
	unsigned char checksum[STATE_CHECKSUM_BYTES];
	crypto_generichash(checksum, sizeof(checksum), (const unsigned char *)content.bytes, content.length, NULL, 0);
	if (memcmp(checksum, content.bytes + content.length, sizeof(checksum)) != 0)
		return "is damaged: its checksum is wrong";
	state->saved_at.monotonic_ns = (int64_t)wire_take_varint(&reader);
	state->saved_at.unix_ns = (int64_t)wire_take_varint(&reader);
	const struct penstock_text secret = wire_bytes(&reader, sizeof(state->secret));
	memcpy(&state->secret, secret.bytes, secret.length);
	state->metadata = take_text(&reader);
	state->records = reader.rest;
	return reader.failed ? "is damaged" : NULL;
}

struct state_loader {
	struct wire_reader reader;
	struct penstock_engine *engine;
	struct state_extension *extension;
	struct moment now;
	struct arena arena; /* for one record */
	struct arena name_arena;
	struct map names; /* the states' indexes */
	size_t state_room;
	uint64_t words[SAVED_WORDS_MAX];
};

/* Returns: false at the end of the list. */
static bool take_key(struct wire_reader *reader, uint64_t *words, struct saved_key *key)
{
	*key = (struct saved_key){ .word_count = wire_take_varint(reader), .words = words };
	if (!key->word_count)
		return false;
	reader->failed |= key->word_count > SAVED_WORDS_MAX;
	if (reader->failed)
		return false;
	key->key = wire_take_key(reader);
	key->limit_index = (uint32_t)wire_take_varint(reader);
	for (size_t i = 0; i < key->word_count; i++)
		words[i] = wire_take_varint(reader);
	return !reader->failed;
}

struct key_list {
	struct wire_reader start;
	size_t count;
	bool has_own_counts; /* if the keys are buckets */
};

static struct key_list skip_keys(struct state_loader *loader)
{
	struct key_list list = { .start = loader->reader };
	for (struct saved_key key; take_key(&loader->reader, loader->words, &key); list.count++)
		list.has_own_counts |= ps_saved_key_has_own_count(PENSTOCK_TOKEN_BUCKET, &key);
	return list;
}

/* The limiter gets room for every key, even if `memory` has been lowered; only new keys are refused then. */
static int load_limiter(struct state_loader *loader, const struct limit_set *saved, struct key_list list,
                        struct rule_limiter **limiter)
{
	const size_t few_keys_bytes = ps_keyed_limiter_min_bytes(saved->limits, saved->count);
	const struct keyed_limiter_options options = {
		.limits = saved->limits,
		.limit_count = saved->count,
		.own_bytes = loader->engine->rules->memory_bytes + few_keys_bytes * (list.count / 4 + 2),
		.has_own_limits = list.has_own_counts && saved->limits->algorithm <= PENSTOCK_LEAKY_BUCKET,
	};
	struct keyed_limiter *keyed = NULL;
	int status = ps_keyed_limiter_new(&options, &keyed);
	if (!status)
		ps_keyed_limiter_preallocate(keyed, list.count);
	for (struct saved_key key; !status && take_key(&list.start, loader->words, &key);)
		status = ps_keyed_limiter_import(keyed, &key);
	if (status) {
		ps_keyed_limiter_free(keyed);
		return status;
	}
	return (*limiter = ps_rule_limiter_new(keyed, saved)) ? 0 : -ENOMEM;
}

static int take_limit_set(struct state_loader *loader, struct limit_set *limit_set)
{
	struct wire_reader *reader = &loader->reader;
	const uint64_t decimals = wire_take_varint(reader), count = wire_take_varint(reader);
	if (decimals > DECIMALS_MAX || !count || count > reader->rest.length / LIMIT_WORDS)
		return -EINVAL;
	struct penstock_limit *limits = ps_arena_zeroed(&loader->arena, count, sizeof(*limits));
	for (size_t i = 0; limits && i < count; i++) {
		struct limit_words words;
		for (size_t word = 0; word < LIMIT_WORDS; word++)
			words.at[word] = wire_take_varint(reader);
		limits[i] = limit_of_words(&words);
	}
	*limit_set = (struct limit_set){ limits, count, (unsigned)decimals };
	return limits ? 0 : -ENOMEM;
}

/* Returns: the index of the state of that name, which is added if no rule has it; MAP_NONE if memory ran out. */
static uint32_t find_state(struct state_loader *loader, struct penstock_text name)
{
	struct penstock_engine *engine = loader->engine;
	const uint32_t index = ps_map_get(&loader->names, name);
	if (index != MAP_NONE)
		return index;
	if (engine->state_count == loader->state_room) {
		struct rule_state *states = reallocarray(engine->states, 2 * loader->state_room + 1, sizeof(*states));
		if (!states)
			return MAP_NONE;
		engine->states = states;
		loader->state_room = 2 * loader->state_room + 1;
	}
	engine->states[engine->state_count] = (struct rule_state){ 0 };
	return ps_rule_state_name(&engine->states[engine->state_count], name)
	               ? ps_map_add(&loader->names, &loader->name_arena, name, (uint32_t)engine->state_count++)
	               : MAP_NONE;
}

/* Migrate the loaded limiter to the rule's present limits, and put it in the rule's state. Takes over `loaded`. */
static int install_limiter(struct state_loader *loader, uint32_t index, enum limiter_kind kind,
                           struct rule_limiter *loaded)
{
	struct penstock_engine *engine = loader->engine;
	struct rule_state *state = &engine->states[index];
	const struct limiter_spec spec = ps_limiter_spec(engine, engine_rule(engine, index), loaded, kind);
	struct limiter_change change;
	int status = ps_rule_limiter_begin_change(&change, loaded, &spec, loader->now);
	struct rule_limiter *unused = change.limiter;
	if (!status && !(status = ps_rule_limiter_copy_keys(&change, loader->now))) {
		ps_rule_limiter_commit_change(&change, loader->now);
		ps_rule_limiter_allot(change.limiter, &spec);
		unused = state->limiters[kind];
		state->limiters[kind] = change.limiter;
		state->needed |= (unsigned)(spec.limit_set.count > 0) << kind;
	}
	ps_rule_limiter_end_change(&change);
	ps_rule_limiter_release(unused);
	ps_rule_limiter_release(loaded);
	return status;
}

/* Files from earlier versions have overridden keys in the main table, under limits that come after the rule file's. */
static void move_legacy_key_overrides(struct state_loader *loader, uint32_t index, const struct rule_limiter *loaded,
                                      struct key_list list)
{
	const struct rule *rule = engine_rule(loader->engine, index);
	const struct rule_limiter *overrides = loader->engine->states[index].limiters[LIMITER_KEY_OVERRIDES];
	if (!rule || !overrides || loaded->limit_set.count <= rule->file_limit_count ||
	    !limit_sets_are_compatible(&loaded->limit_set, &overrides->limit_set))
		return;
	for (struct saved_key key; take_key(&list.start, loader->words, &key);) {
		if (key.limit_index < rule->file_limit_count)
			continue;
		const struct penstock_limit *limit = &loaded->limit_set.limits[key.limit_index];
		const uint32_t own = ps_limit_set_find(&overrides->limit_set, limit_id(limit), key.limit_index);
		if (own != MAP_NONE && !override_counts_apart(limit, rule->limits))
			ps_keyed_limiter_move(loaded->keyed_limiter, overrides->keyed_limiter, key.key, own,
			                      loader->now);
	}
}

static int load_keys(struct state_loader *loader, struct penstock_text name, struct penstock_text suffix)
{
	struct limit_set saved;
	int status = take_limit_set(loader, &saved);
	const struct key_list list = skip_keys(loader);
	enum limiter_kind kind = LIMITER_MAIN;
	while (kind < LIMITER_LOCKOUTS && !text_is(suffix, ps_rule_limiter_suffixes[kind]))
		kind++;
	if (status || !list.count || kind == LIMITER_LOCKOUTS)
		return status;
	const uint32_t index = find_state(loader, name);
	struct rule_limiter *loaded;
	if ((status = index == MAP_NONE ? -ENOMEM : load_limiter(loader, &saved, list, &loaded)))
		return status;
	if (kind == LIMITER_MAIN)
		move_legacy_key_overrides(loader, index, loaded, list);
	return install_limiter(loader, index, kind, loaded);
}

/* A lockout ends when it was going to, whatever block_for is now. */
static int load_lockouts(struct state_loader *loader, uint32_t index, struct key_list list)
{
	static const struct penstock_limit any = { PENSTOCK_FIXED_WINDOW, 1, PENSTOCK_DAY, .from_first_request = true };
	const struct rule_limiter *own = loader->engine->states[index].limiters[LIMITER_LOCKOUTS];
	struct rule_limiter *loaded;
	const int status =
	        load_limiter(loader, own ? &own->limit_set : &(struct limit_set){ &any, 1, 0 }, list, &loaded);
	return status ? status : install_limiter(loader, index, LIMITER_LOCKOUTS, loaded);
}

static int load_key_list(struct state_loader *loader, struct penstock_text name, struct penstock_text suffix)
{
	struct key_list list = skip_keys(loader);
	if (!list.count)
		return 0;
	const uint32_t index = find_state(loader, name);
	if (index == MAP_NONE)
		return -ENOMEM;
	if (!suffix.length)
		return load_lockouts(loader, index, list);
	struct saved_key key;
	if (text_is(suffix, STATE_SHARED_SUFFIX) && take_key(&list.start, loader->words, &key) &&
	    (int64_t)key.words[0] > loader->now.unix_ns)
		loader->engine->states[index].store_until_ns = (int64_t)key.words[0];
	return 0;
}

static int load_room(struct state_loader *loader, struct penstock_text name)
{
	const struct penstock_text bytes = take_text(&loader->reader);
	const uint32_t index = ps_map_get(&loader->names, name);
	struct room *room = index == MAP_NONE ? NULL : loader->engine->states[index].room;
	return room ? ps_room_load(room, bytes, loader->now.unix_ns) : 0;
}

static int load_extension_list(struct state_loader *loader)
{
	struct key_list list = skip_keys(loader);
	int status = 0;
	for (struct saved_key key; !status && take_key(&list.start, loader->words, &key);)
		if (key.limit_index == INLINE_KEY_TAG)
			status = ps_inline_key_load(loader->engine, &key, list.count);
		else
			status = extension_import(loader->extension, &key, list.count);
	return status;
}

static int load_record(struct state_loader *loader, uint64_t kind)
{
	arena_clear(&loader->arena);
	const struct penstock_text whole = take_text(&loader->reader), name = text_head(whole, text_find(whole, ' '));
	const struct penstock_text suffix = text_from(whole, name.length);
	if (text_has(name, '\0'))
		return -EINVAL;
	switch (kind) {
	case RECORD_KEYS:
		return load_keys(loader, name, suffix);
	case RECORD_LOCKOUTS:
		return load_key_list(loader, name, suffix);
	case RECORD_ROOM:
		return load_room(loader, name);
	case RECORD_EXTENSION:
		return load_extension_list(loader);
	default:
		return -EINVAL;
	}
}

static int load_records(struct state_loader *loader)
{
	struct penstock_engine *engine = loader->engine;
	loader->state_room = engine->state_count;
	for (uint32_t i = 0; i < engine->state_count; i++)
		ps_map_add(&loader->names, &loader->name_arena, penstock_text(engine->states[i].name), i);
	int status = loader->name_arena.exhausted ? -ENOMEM : 0;
	for (uint64_t kind; !status && (kind = wire_take_varint(&loader->reader)) != RECORD_END;)
		status = load_record(loader, kind);
	if (!status && (loader->reader.failed || loader->reader.rest.length))
		status = -EINVAL;
	for (size_t i = 0; i < engine->rules->count; i++) {
		const int index_status = ps_rule_state_index(engine, engine_rule(engine, i), &engine->states[i]);
		if (!status && !(status = index_status))
			ps_move_overridden_keys(engine, engine_rule(engine, i), loader->now);
	}
	return status;
}

int ps_state_load(struct penstock_engine *engine, const struct saved_state *state, struct state_extension *extension)
{
	struct state_loader *loader = calloc(1, sizeof(*loader));
	if (!loader)
		return -ENOMEM;
	ps_state_enable(engine);
	engine->secret = state->secret;
	ps_clock_resume(&engine->clock, state->saved_at);
	loader->reader.rest = state->records;
	loader->engine = engine;
	loader->extension = extension;
	loader->now = clock_now(&engine->clock);
	const int status = load_records(loader);
	ps_arena_free(&loader->name_arena);
	ps_arena_free(&loader->arena);
	free(loader);
	return status;
}
