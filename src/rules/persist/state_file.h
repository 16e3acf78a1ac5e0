/* What an engine's local rules have used, as one stream of bytes. docs/operating.md describes the format. */
#pragma once

#include "core/limiter/export.h"
#include "penstock/rules.h"

#define STATE_MAGIC "PENSTOCK"
#define STATE_MAGIC_BYTES 8
#define STATE_FORMAT 1
#define STATE_CHECKSUM_BYTES 16

/* After a rule's name, a record of one key, whose word is the Unix time by which the rule's keys in the store are gone.
 */
#define STATE_SHARED_SUFFIX " shared"

enum state_record {
	RECORD_END,
	RECORD_KEYS,
	RECORD_LOCKOUTS,
	RECORD_ROOM,
	RECORD_EXTENSION,
};

/* Lists of keys that belong to no rule, but are hashed with the engine's secret. Their words are the guest's own. */
struct state_extension {
	size_t list_count;
	/* As ps_keyed_limiter_export and ps_keyed_limiter_import. */
	bool (*export)(struct state_extension *extension, size_t list, struct key_export *export);
	int (*import)(struct state_extension *extension, const struct saved_key *key, size_t list_length);
};

/* Before the first decision of an engine that will be saved. It holds for those that follow it too. */
void ps_state_enable(struct penstock_engine *engine);

/* Decisions go on meanwhile, but the engine must not be followed. `notes` are the caller's own, and `guest` may be
 * NULL. Returns: 0, -EINVAL if it was neither prepared nor loaded, -ENOMEM or the -errno of writing. */
int ps_state_save(struct penstock_engine *engine, struct penstock_text metadata, struct state_extension *extension,
                  int file);

struct saved_state {
	struct moment saved_at;
	struct key_secret secret;
	struct penstock_text metadata, records; /* in the bytes that were opened */
};

/* Returns: NULL, or a phrase that says what is wrong with the bytes, such as "is damaged". */
const char *ps_state_parse(struct penstock_text bytes, struct saved_state *state);

/* Into a new engine that has no callers yet, as if it had followed the one that was saved.
 * Returns: 0, -EINVAL if the records make no sense, -ENOSPC if the keys do not fit in `memory`, or -ENOMEM. */
int ps_state_load(struct penstock_engine *engine, const struct saved_state *state, struct state_extension *extension);
