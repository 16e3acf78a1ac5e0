/* A batch is one call of the limits script, or of the module. batch.c builds the call, and replay.c reads its
 * reply. lua/limits.lua has the format. */
#pragma once

#include "redis/client/client.h"
#include "redis/store/check.h"

/* Indexes are one byte, and a call should not hold Redis for more than a millisecond or so. */
#define BATCH_KEYS_MAX 128
#define BATCH_STEPS_MAX 255
#define BATCH_RECENT_OPS 8

struct batch_key {
	struct key key;
	unsigned char last_step;
	bool last_is_alone;
	bool migrates; /* the call first migrates what it has used under its rule's other schemas */
	size_t checks;
};

struct batch {
	struct redis_call call;
	struct link link;
	struct redis_store *store;
	struct link items; /* all checks, or all adjustments */
	unsigned shard;
	int64_t sent_ns;
	bool has_hard_cap, may_write;

	struct batch_key keys[BATCH_KEYS_MAX];
	unsigned char places[2 * BATCH_KEYS_MAX]; /* a hash table of indexes into `keys`, plus 1 */
	struct program_step steps[BATCH_STEPS_MAX];
	size_t key_count, step_count, op_count;
	struct buffer ops;
	struct packed_op recent_ops[BATCH_RECENT_OPS];

	/* If there are any of these, the call goes to lua/migration.lua. */
	size_t other_key_count;
	struct buffer other_keys, migrations;
};

/* Empties a batch, which is zeroed or has been used. */
void ps_batch_clear(struct batch *batch);
void ps_batch_destroy(struct batch *batch);

static inline bool batch_has_space(const struct batch *batch, size_t steps)
{
	return batch->key_count + batch->other_key_count + steps <= BATCH_KEYS_MAX &&
	       batch->step_count + steps <= BATCH_STEPS_MAX;
}

/* check->joined must be set. */
void ps_batch_add_check(struct batch *batch, const struct key_space *space, struct key key, struct limit_check *check);

/* Returns: the key's index. */
unsigned char ps_batch_add_step(struct batch *batch, const struct key_space *space, unsigned shard, struct key key,
                                const struct packed_op *op);

/* Migrates to the key at `index` what its subject has used under the other schemas. */
void ps_batch_add_migration(struct batch *batch, const struct key_space *space, const struct key_secret *secret,
                            unsigned char index, const struct key_schema *schema, struct subject subject,
                            const struct other_schemas *others);

/* Completes the call's arguments. */
void ps_batch_seal(struct batch *batch);

struct replayed_key {
	struct stored_value stored;
	bool readable;
	bool refused;                   /* its latest check was refused */
	const struct limit_check *last; /* its latest check that could be evaluated, or NULL */
};

/* Working memory for replaying batches. Zeroed, it is empty. */
struct replay_space {
	struct replayed_key keys[BATCH_KEYS_MAX];
	char *states;
	size_t state_bytes;
};

/* Gives each check its results. Returns: NULL, or why the reply is of no use. */
const char *ps_batch_replay(struct batch *batch, const redisReply *reply, struct replay_space *space,
                            int64_t *redis_ns);
