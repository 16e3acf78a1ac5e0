/* One call of the limits script, as it is put together and as its reply is read. lua/limits.lua has the format. */
#pragma once

#include "redis/client/client.h"
#include "redis/store/replay.h"

/* Indexes are one byte, and a call should not hold Redis for more than a millisecond or so. */
#define BATCH_KEYS_MAX 128
#define BATCH_STEPS_MAX 255
#define BATCH_RECENT_ASKS 8

struct batch_key {
	struct key key;
	unsigned char last_step;
	bool last_is_alone;
	bool crosses; /* it takes over what was used in its rule's other forms */
	size_t takes;
};

struct batch {
	struct redis_call call;
	struct chain chain;
	struct redis_store *store;
	struct chain_list items; /* all takes, or all adjustments */
	unsigned shard;
	int64_t sent_ns;

	struct batch_key keys[BATCH_KEYS_MAX];
	unsigned char places[2 * BATCH_KEYS_MAX]; /* a hash table of indexes into `keys`, plus 1 */
	unsigned char steps[BATCH_STEPS_MAX][3];
	size_t key_count, step_count, ask_count;
	struct buffer asks;
	struct packed_ask recent_asks[BATCH_RECENT_ASKS];

	/* With any of these, the call is for lua/crossing.lua. */
	size_t other_key_count;
	struct buffer other_keys, crossings;
};

/* Empties a batch, which is zeroed or has been used. */
void ps_batch_clear(struct batch *batch);
void ps_batch_destroy(struct batch *batch);

static inline bool batch_has_room(const struct batch *batch, size_t steps)
{
	return batch->key_count + batch->other_key_count + steps <= BATCH_KEYS_MAX &&
	       batch->step_count + steps <= BATCH_STEPS_MAX;
}

/* take->joined must be set. */
void ps_batch_add_take(struct batch *batch, const struct key_space *space, struct key key, struct take *take);

/* Returns: the key's index. */
unsigned char ps_batch_add_step(struct batch *batch, const struct key_space *space, unsigned shard, struct key key,
                                const struct packed_ask *ask);

/* Has the key at `index` take over what its subject has used in the other forms. */
void ps_batch_cross(struct batch *batch, const struct key_space *space, const struct key_secret *secret,
                    unsigned char index, const struct form *form, struct subject subject,
                    const struct other_forms *others);

/* Completes the call's arguments. */
void ps_batch_seal(struct batch *batch);

/* Room to replay batches in. Zeroed, it is empty. */
struct replay_room {
	struct replayed_key keys[BATCH_KEYS_MAX];
	char *states;
	size_t state_bytes;
};

/* Gives each take its results. Returns: NULL, or why the reply is of no use. */
const char *ps_batch_replay(struct batch *batch, const redisReply *reply, struct replay_room *room, int64_t *redis_ns);
