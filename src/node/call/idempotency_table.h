/* A node's idempotency records, in bounded memory, saved in the state file. Without Redis they are the only ones. With
 * Redis they are copies of those that this node has written there, so that it can drop the oldest when room is short,
 * and put them back after a loss. Any thread may use the table. Each shard has a mutex. */
#pragma once

#include "node/call/idempotency_record.h"
#include "redis/store/ttl_store.h"
#include "rules/persist/state_file.h"
#include "util/heap.h"

#define IDEMPOTENCY_SHARDS 8

/* A record is not dropped for want of room until it is this old. */
#define IDEMPOTENCY_KEPT_NS (5 * PENSTOCK_MINUTE)

struct idempotency_entry {
	struct heap_node age; /* it is due when it may be dropped. A claim is in no heap */
	struct key key;       /* the name, hashed with the engine's secret, since that is saved beside it */
	unsigned char name[TTL_NAME_BYTES];
	int64_t expires_ns;
	bool outlasts_loss; /* it is put back if Redis loses it */
	uint32_t length;
	char record[];
};

struct idempotency_shard {
	struct table *index; /* of pointers to entries. Its mutex guards the whole shard */
	struct heap ages;
	size_t bytes;
};

struct idempotency_table {
	struct idempotency_shard shards[IDEMPOTENCY_SHARDS];
	size_t shard_bytes_max;
	struct clock *clock;
};

/* Start zeroed, and close also after a failure. Returns: 0 or -errno. */
int ps_idempotency_table_open(struct idempotency_table *table, size_t memory_bytes, struct clock *clock);
void ps_idempotency_table_close(struct idempotency_table *table);

static inline size_t idempotency_shard_of(struct key key)
{
	return key.high % IDEMPOTENCY_SHARDS;
}

/* Does what the command would do in Redis, if it gets, claims or drops. The reply is appended to `reply`. A claim lasts
 * until it is dropped or replaced. Returns: false if memory is short, or if the key is absent and there is no room for
 * it, since a record may then have been turned away. */
bool ps_idempotency_table_run(struct idempotency_table *table, struct key key, const struct ttl_command *command,
                              struct buffer *reply);

/* Stores the command's record in place of the key's claim, or else if there is room, and adds it to the caller's
 * journal. Returns: whether it is stored. */
bool ps_idempotency_table_put(struct idempotency_table *table, struct key key, const struct ttl_command *command,
                              bool outlasts_loss, struct penstock_caller *caller);

/* Takes a shard's oldest entry out if it has expired; or if it may be dropped, and the shard is full or `is_short`.
 * Returns: the entry, to be freed; or NULL. */
struct idempotency_entry *ps_idempotency_table_evict(struct idempotency_table *table, size_t index, bool is_short);

/* Visits a shard's next few hundred answered entries, with the shard locked. Start *cursor at 0.
 * Returns: whether there are more. */
bool ps_idempotency_table_walk(struct idempotency_table *table, size_t index, uint64_t *cursor,
                               void (*visit)(void *context, const struct idempotency_entry *entry, struct moment now),
                               void *context);

/* As those of a struct state_extension. */
bool ps_idempotency_table_export(struct idempotency_table *table, size_t shard, struct key_export *export);
int ps_idempotency_table_import(struct idempotency_table *table, const struct saved_key *saved, size_t list_length);
