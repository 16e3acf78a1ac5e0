/* What this node needs to restore the hard caps after a loss in Redis. For each key that it has written, it keeps a
 * copy of the value as that write left it. The newest copy in the fleet includes everything that was done to the key
 * before, on any node.
 *
 * A copy is of no use once the fleet has gone on without it. So each also lists the changes that this node made itself,
 * which can be added to any value.
 *
 * Any thread may call these functions. Each shard has a mutex. */
#pragma once

#include <pthread.h>

#include "core/table/key_map.h"
#include "core/table/local_hash.h"
#include "redis/fleet/copy_change.h"
#include "redis/fleet/memory_quota.h"
#include "rules/persist/journal.h"

struct copy {
	struct key_map_node node;
	struct version version;
	int64_t expires_ms;          /* by then, this value and every earlier one are as good as new */
	uint64_t revision;           /* orders its records in the journal */
	struct copy_change *changes; /* oldest first, and followed in memory by the value */
	uint32_t length;             /* of the value; 0 if the key was removed */
	unsigned char change_count;
	struct key_schema schema;
	struct digest values;
};

static inline struct subject copy_subject(const struct copy *copy)
{
	return (struct subject){ copy->schema.digest, copy->values };
}

static inline struct penstock_text copy_value(const struct copy *copy)
{
	return (struct penstock_text){ (const char *)(copy->changes + copy->change_count), copy->length };
}

struct copy_shard {
	pthread_mutex_t lock;
	struct key_map map;
	struct version newest;
	int64_t first_expiry_ms; /* no copy expires before this */
	_Atomic uint64_t revision;
	struct journal *journal; /* or NULL */
	struct journal_cursor cursor;
};

struct copies {
	struct local_hash hash;
	struct copy_shard shards[SHARDS];
	atomic_size_t count;
	atomic_size_t common_bytes; /* that are in use */
	struct copy_usage {
		atomic_size_t count, bytes, own_bytes;
		atomic_size_t common_bytes; /* the part of `bytes` beyond `own_bytes` */
	} rules[QUOTA_SLOTS];
};

/* How a rule's keys are copied. */
struct copy_terms {
	size_t bytes;        /* set aside for its copies; 0 unless it is a hard cap */
	size_t common_bytes; /* for whichever rules need more */
	bool is_required;    /* a request is refused if there is no room for its key's copy */
};

/* For a copy that must not be turned away, and whose rule may be gone. */
#define COPY_ANYWAY ((struct copy_terms){ .common_bytes = SIZE_MAX / 2 })

/* A write of this node, and the value that it left. */
struct copy_update {
	struct key_schema schema;
	struct digest values;
	struct copy_terms terms;
	struct version version;
	struct penstock_text value;
	int64_t expires_ms, now_ms;
	const struct copy_change *changes;
	size_t change_count;
};

/* Only a sliding window's value is ever long, and that can be made shorter. */
static inline bool copy_can_hold(struct penstock_text value)
{
	return value.length <= VALUE_GROWTH_MAX ||
	       (value.length <= VALUE_BYTES_MAX && (unsigned char)*value.bytes == value_tag(PENSTOCK_SLIDING_WINDOW));
}

/* As ps_stored_read, for a key that exists, under whichever algorithm its value names. */
static inline bool stored_read_any(struct stored_value *stored, struct penstock_text value)
{
	const unsigned algorithm = value.length ? (unsigned char)*value.bytes % VALUE_LONG : 0;
	return algorithm && algorithm <= PENSTOCK_TOTAL &&
	       ps_stored_read(stored, algorithm, value.bytes, value.length, 0);
}

/* The copies must be zeroed. */
void ps_copies_init(struct copies *copies, const struct key_secret *secret);
void ps_copies_destroy(struct copies *copies);

/* Returns: about how many more keys the rule may add, once it has used three quarters of its memory; else SIZE_MAX. */
size_t ps_copies_keys_left(struct copies *copies, const struct key_schema *schema, struct copy_terms terms);
bool ps_copies_have(struct copies *copies, const struct subject *subject);

/* Makes it cheaper to keep these keys next. */
void ps_copies_prefetch(struct copies *copies, const struct subject *const *subjects, size_t count);

enum keep_result {
	COPY_KEPT,
	COPY_NO_ROOM,
	COPY_OUTDATED, /* its epoch is no longer `*epoch`, so the restorer may have passed it by */
};

/* Keeps the update, and writes it to the journal. */
enum keep_result ps_copies_keep(struct copies *copies, const struct copy_update *update, const _Atomic uint64_t *epoch);

/* Visits the next few hundred copies of a shard, with its mutex held, and stops soon after `visit` returns false. Start
 * *place at 0. A copy that is there throughout is visited exactly once. Returns: whether there are more. */
bool ps_copies_walk(struct copies *copies, unsigned shard, uint64_t *place,
                    bool (*visit)(void *context, struct copy *copy), void *context);

struct version ps_copies_newest(struct copies *copies, unsigned shard);

/* Removes a shard's expired copies. */
void ps_copies_sweep(struct copies *copies, unsigned shard, int64_t now_ms);

/* ---- Saving and loading ---- */

#define COPY_TAG (STORE_TAGS_FROM + 1)

/* `words` has room for SAVED_WORDS_MAX. */
struct saved_key ps_copy_export(const struct copy *copy, uint64_t *words);

/* Returns: 0, -EINVAL or -ENOMEM. */
int ps_copies_import(struct copies *copies, const struct saved_key *saved, int64_t now_ms);

/* `journal` may be NULL. Once this returns, the earlier one is no longer in use. */
void ps_copies_use_journal(struct copies *copies, struct journal *journal);

/* Adds another record of the store's to the journal, after those of a shard. */
void ps_copies_journal(struct copies *copies, unsigned shard, const struct saved_key *saved);
