/* Saves and loads what an engine's local rules have used, as one stream of bytes. docs/state-file.md describes the
 * format. */
#pragma once

#include "core/limiter/export.h"
#include "penstock/rules.h"

#define STATE_MAGIC "PENSTOCK"
#define STATE_MAGIC_BYTES 8
#define STATE_FORMAT 1
#define STATE_CHECKSUM_BYTES 16

/* A record whose name has this suffix holds one key. Its word is the Unix time by which the rule's keys in the store
 * are gone. */
#define STATE_SHARED_SUFFIX " shared"

enum state_record {
	RECORD_END,
	RECORD_KEYS,
	RECORD_LOCKOUTS,
	RECORD_ROOM,
	RECORD_EXTENSION,
};

/* In an extension's keys, `limit_index` is a tag that says what they are. Those from this one up are a store's. */
#define STORE_TAGS_FROM 8

struct journal;

/* Lets a higher layer keep lists of its own keys in the file. They are hashed with the engine's secret, and their words
 * mean nothing to the engine. */
struct state_extension {
	size_t list_count;
	/* As ps_keyed_limiter_export and ps_keyed_limiter_import. */
	bool (*export)(struct state_extension *extension, size_t list, struct key_export *export);
	int (*import)(struct state_extension *extension, const struct saved_key *key, size_t list_length);

	/* The rest is optional. A store's extension may be followed by the node's own. */
	struct state_extension *next;
	bool is_store;
	/* For keys that change without a decision: a count that rises when they do. */
	uint64_t (*activity)(struct state_extension *extension);
	/* For one that writes to the journal without a caller. It is given NULL before the journal is closed. */
	void (*use_journal)(struct state_extension *extension, struct journal *journal);
};

/* Gives a key to the extension that its tag is for, or skips it if there is none. Returns: as `import`. */
static inline int extension_import(struct state_extension *extension, const struct saved_key *key, size_t list_length)
{
	while (extension && extension->is_store != (key->limit_index >= STORE_TAGS_FROM))
		extension = extension->next;
	return extension ? extension->import(extension, key, list_length) : 0;
}

/* Call it before the first decision of an engine that will be saved. It holds for the engines that follow it too. */
void ps_state_enable(struct penstock_engine *engine);

/* Decisions may go on meanwhile, but a reload must not. `metadata` is stored as it is, and `extension` may be NULL.
 * Returns: 0, -EINVAL without ps_state_enable or ps_state_load, -ENOMEM or the -errno of writing. */
int ps_state_save(struct penstock_engine *engine, struct penstock_text metadata, struct state_extension *extension,
                  int file);

struct saved_state {
	struct moment saved_at;
	struct key_secret secret;
	struct penstock_text metadata, records; /* these point into the bytes that were parsed */
};

/* Returns: NULL, or a phrase that says what is wrong with the bytes, such as "is damaged". */
const char *ps_state_parse(struct penstock_text bytes, struct saved_state *state);

/* Load into a new engine that has no callers yet, as if it had followed the one that was saved.
 * Returns: 0, -EINVAL if the records make no sense, -ENOSPC if the keys do not fit in `memory`, or -ENOMEM. */
int ps_state_load(struct penstock_engine *engine, const struct saved_state *state, struct state_extension *extension);
