/* Writing the state file. */
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/limiter/inline_limit.h"
#include "rules/engine/internal.h"
#include "rules/engine/limit_words.h"
#include "rules/persist/journal.h"
#include "rules/persist/state_file.h"
#include "rules/room/room.h"
#include "util/buffer.h"
#include "util/wire.h"

#define FLUSH_BYTES (256 << 10)

struct state_writer {
	struct key_export export;
	crypto_generichash_state checksum;
	struct buffer buffer;
	int file;
	int error; /* the first, after which nothing is written */
};

static void put_number(struct state_writer *writer, uint64_t number)
{
	char *out = buffer_open(&writer->buffer, VARINT_BYTES_MAX);
	if (out)
		buffer_close(&writer->buffer, wire_put_varint(out, number));
}

static void put_counted(struct state_writer *writer, struct penstock_text text)
{
	put_number(writer, text.length);
	buffer_append(&writer->buffer, text);
}

static void flush(struct state_writer *writer)
{
	struct penstock_text rest = buffer_text(&writer->buffer);
	if (!writer->error && writer->buffer.failed)
		writer->error = -ENOMEM;
	crypto_generichash_update(&writer->checksum, (const unsigned char *)rest.bytes, rest.length);
	while (!writer->error && rest.length) {
		const ssize_t written = write(writer->file, rest.bytes, rest.length);
		if (written >= 0)
			rest = text_from(rest, (size_t)written);
		else if (errno != EINTR)
			writer->error = -errno;
	}
	buffer_rewind(&writer->buffer);
}

static void put_key(struct key_export *export, const struct saved_key *saved)
{
	struct state_writer *writer = CONTAINER_OF(export, struct state_writer, export);
	char *out = buffer_open(&writer->buffer, KEY_BYTES + (2 + saved->word_count) * VARINT_BYTES_MAX);
	if (!out)
		return;
	out = wire_put_varint(out, saved->word_count);
	out = wire_put_key(out, saved->key);
	out = wire_put_varint(out, saved->limit_index);
	for (size_t i = 0; i < saved->word_count; i++)
		out = wire_put_varint(out, saved->words[i]);
	buffer_close(&writer->buffer, out);
}

/* Call it between two batches of keys, when no lock is held. Returns: false after an error. */
static bool flush_if_large(struct state_writer *writer)
{
	if (writer->buffer.length >= FLUSH_BYTES || writer->buffer.failed)
		flush(writer);
	return !writer->error;
}

static void put_keys(struct state_writer *writer, struct keyed_limiter *keyed_limiter, struct moment now)
{
	writer->export.done_up_to = 0;
	while (ps_keyed_limiter_export(keyed_limiter, &writer->export, now) && flush_if_large(writer))
		continue;
	put_number(writer, 0);
}

static void begin_record(struct state_writer *writer, enum state_record kind, const char *name, const char *suffix)
{
	put_number(writer, kind);
	put_number(writer, strlen(name) + strlen(suffix));
	buffer_append_bytes(&writer->buffer, name, strlen(name));
	buffer_append_bytes(&writer->buffer, suffix, strlen(suffix));
}

static void put_limit_set(struct state_writer *writer, const struct limit_set *limit_set)
{
	put_number(writer, limit_set->decimals);
	put_number(writer, limit_set->count);
	for (size_t i = 0; i < limit_set->count; i++) {
		const struct limit_words words = words_of_limit(&limit_set->limits[i]);
		for (size_t word = 0; word < LIMIT_WORDS; word++)
			put_number(writer, words.at[word]);
	}
}

static void put_room(struct state_writer *writer, const struct rule_state *state, struct moment now)
{
	char *bytes;
	size_t length;
	const int error = ps_room_save(state->room, now.unix_ns, &bytes, &length);
	if (error)
		writer->error = error;
	if (!bytes)
		return;
	begin_record(writer, RECORD_ROOM, state->name, "");
	put_counted(writer, (struct penstock_text){ bytes, length });
	free(bytes);
}

static void put_rule(struct state_writer *writer, const struct rule_state *state, struct moment now)
{
	for (size_t kind = 0; kind < LIMITER_KINDS; kind++) {
		const struct rule_limiter *limiter = state->limiters[kind];
		if (!limiter)
			continue;
		begin_record(writer, kind == LIMITER_LOCKOUTS ? RECORD_LOCKOUTS : RECORD_KEYS, state->name,
		             ps_rule_limiter_suffixes[kind]);
		if (kind != LIMITER_LOCKOUTS)
			put_limit_set(writer, &limiter->limit_set);
		put_keys(writer, limiter->keyed_limiter, now);
	}
	if (state->room)
		put_room(writer, state, now);
	const uint64_t until_ns = (uint64_t)state_store_until(state, now);
	if (!until_ns)
		return;
	begin_record(writer, RECORD_LOCKOUTS, state->name, STATE_SHARED_SUFFIX);
	put_key(&writer->export, &(struct saved_key){ GLOBAL_KEY, 0, 1, &until_ns });
	put_number(writer, 0);
}

static void put_extension_list(struct state_writer *writer, struct state_extension *extension, size_t list)
{
	begin_record(writer, RECORD_EXTENSION, "", "");
	writer->export.done_up_to = 0;
	while (extension->export(extension, list, &writer->export) && flush_if_large(writer))
		continue;
	put_number(writer, 0);
}

static void put_state(struct state_writer *writer, struct penstock_engine *engine, struct penstock_text metadata,
                      struct state_extension *extension)
{
	const struct moment now = clock_now(&engine->clock);
	if (engine->common->journal)
		ps_journal_rotate(engine->common->journal, now.monotonic_ns);
	buffer_append_bytes(&writer->buffer, STATE_MAGIC, STATE_MAGIC_BYTES);
	put_number(writer, STATE_FORMAT);
	put_number(writer, (uint64_t)now.monotonic_ns);
	put_number(writer, (uint64_t)now.unix_ns);
	buffer_append_bytes(&writer->buffer, &engine->secret, sizeof(engine->secret));
	put_counted(writer, metadata);
	for (size_t i = 0; i < engine->state_count; i++)
		put_rule(writer, &engine->states[i], now);
	for (size_t i = 0; i < INLINE_SHARDS && engine->common->inline_shards[i]; i++) {
		begin_record(writer, RECORD_EXTENSION, "", "");
		put_keys(writer, engine->common->inline_shards[i], now);
	}
	for (; extension; extension = extension->next)
		for (size_t list = 0; list < extension->list_count; list++)
			put_extension_list(writer, extension, list);
	put_number(writer, RECORD_END);
	flush(writer);

	unsigned char checksum[STATE_CHECKSUM_BYTES];
	crypto_generichash_state whole = writer->checksum;
	crypto_generichash_final(&whole, checksum, sizeof(checksum));
	buffer_append_bytes(&writer->buffer, checksum, sizeof(checksum));
	flush(writer);
}

void ps_state_enable(struct penstock_engine *engine)
{
	engine->common->is_saved = true;
}

int ps_state_save(struct penstock_engine *engine, struct penstock_text metadata, struct state_extension *extension,
                  int file)
{
	if (!engine->common->is_saved)
		return -EINVAL;
	struct state_writer *writer = aligned_alloc(_Alignof(struct state_writer), sizeof(*writer));
	if (!writer)
		return -ENOMEM;
	memset(writer, 0, sizeof(*writer));
	writer->export.take = put_key;
	writer->file = file;
	crypto_generichash_init(&writer->checksum, NULL, 0, STATE_CHECKSUM_BYTES);
	put_state(writer, engine, metadata, extension);
	const int error = writer->error;
	ps_buffer_free(&writer->buffer);
	free(writer);
	return error;
}
