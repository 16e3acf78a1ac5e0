/* Keeps a loss of data in Redis from forgiving what hard caps have admitted.
 *
 * Every call on a hard cap passes a fence (redis/format/fence.h), which stops it if the server has been emptied,
 * restarted or replaced. The next probe then begins a new epoch (lua/recovery.lua). Each node that holds copies
 * (copies.h) notices that, sends those that are newer than what has survived (restorer.h), and reports that it is done.
 * The fence opens when all of them have, or have been silent for `recovery_timeout`.
 *
 * A node that comes later closes the fence again for as long as it takes to add its own changes. */
#pragma once

#include "redis/client/client.h"
#include "redis/format/fence.h"
#include "redis/format/keys.h"

#define WRITES_BITS 48

struct fleet;

/* Something else that a node writes back after a loss. It counts as having reported only once that is done too. */
struct loss_reporter {
	/* Called on the Redis thread, with its store, at least ten times a second until it returns true. Its calls must
	 * have no fence. from_start: there has been another loss, so everything must be written again. */
	bool (*report)(struct loss_reporter *reporter, struct penstock_store *store, bool from_start);
	bool is_awaited; /* the fleet waits for this node after a loss, even if it holds no copies */
};

/* What this node knows of one fence. As with the epoch records, on a single primary the first stands for all. */
struct shard_recovery {
	/* Any thread may use these. */
	char key[KEY_NAME_SIZE];
	_Atomic uint64_t epoch;      /* 0 while unknown */
	_Atomic uint64_t open_epoch; /* the same, or 0 while hard caps cannot be decided */
	_Atomic uint64_t seen;       /* the highest count of writes, below the low bits of its epoch */
	atomic_bool is_due;          /* probe on the next tick */

	uint64_t reported; /* the latest epoch in which this node has restored its copies */
	uint64_t written;  /* the latest epoch that it knows to have had writes */
	enum fence_state state;
	bool is_recovering;
	bool renews_wait, probed_renewal;       /* other nodes must restore their copies, and do not know it yet */
	uint64_t probed_epoch, probed_reported; /* as the probe in flight gave them */

	struct restoration {
		uint64_t epoch, from; /* `from` is what `reported` was when it began */
		struct version floor; /* copies up to this have survived */
		enum fence_state needs;
	} restoration;
};

struct loss_recovery {
	struct shard_recovery shards[SHARDS];
	int64_t timeout_ns;
	struct key_secret secret; /* the fleet's, under which the copies were written */
	bool has_secret;
	bool is_serving; /* penstock_redis_open has returned */

	struct loss_reporter *reporter; /* or NULL */
	struct penstock_store *store;   /* for the reporter */
	bool is_reporting, reports_from_start;

	int64_t noticed_ns;
	uint64_t restored_before; /* the latest loss */
	/* Any thread may read these. */
	_Atomic uint64_t losses, restored;
	_Atomic int64_t latest_loss_ns;
	atomic_uint recovering_shards;
};

/* ---- Any thread may call these ---- */

struct shard_recovery *ps_recovery_of(struct fleet *fleet, unsigned shard);

static inline bool fence_is_open(struct fleet *fleet, unsigned shard)
{
	return atomic_load_explicit(&ps_recovery_of(fleet, shard)->open_epoch, memory_order_relaxed);
}

/* Gives a call the shard's fence. Returns: false if that is closed. */
bool ps_fence_call(struct fleet *fleet, unsigned shard, struct redis_call *call);

/* A call has found its fence closed. */
void ps_recovery_note_fenced(struct fleet *fleet, const struct fence *fence);

/* Reads the count that ends the reply to a call with a fence. Returns: false if there is none. */
bool ps_recovery_read_version(struct fleet *fleet, const struct fence *fence, const redisReply *reply,
                              struct version *version);

/* ---- Under the loop's lock ---- */

void ps_recovery_init(struct fleet *fleet, int64_t timeout_ns);

/* Adds a key, an argument and the fence to a shard's probe. The call must have its own key, and no argument yet. */
void ps_recovery_add_to_probe(struct fleet *fleet, unsigned shard, struct redis_call *call, bool is_reconnected);

/* Returns: whether the epoch has changed. */
bool ps_recovery_read_probe(struct fleet *fleet, unsigned shard, const redisReply *reply);

/* Call it whenever a heartbeat has been answered. has_replaced: it has put this node's secret in place of another. */
void ps_recovery_check_secret(struct fleet *fleet, bool has_replaced);

/* Goes on with the restorations that are under way. */
void ps_recovery_advance(struct fleet *fleet);

/* Takes up what an earlier process of this node knew of a shard, whose copies have been loaded. */
void ps_recovery_resume(struct fleet *fleet, unsigned shard, uint64_t reported, uint64_t written);
