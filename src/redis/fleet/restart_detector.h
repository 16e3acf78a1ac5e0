/* What a missing key cannot tell: that Redis's clock has stepped back since it expired, or that Redis has lost it.
 *
 * Nodes keep a mark beside the keys: one on a single primary, and one for each shard in a Cluster. It holds the latest
 * time that the clock there has reached, and an era, which ends when the mark is lost or turns up in another server
 * process. Any thread may ask for times and note them; the rest is under the node's loop_lock. */
#pragma once

#include <stdatomic.h>

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"
#include "redis/format/value.h"

#define LOOK_BYTES_MAX (KEY_NAME_SIZE + 64)

struct penstock_redis;

/* What this node knows of one mark. */
struct post {
	_Atomic int64_t
	        offset_ns; /* that clock is at least this far ahead of the monotonic one, unless it steps back */
	_Atomic int64_t latest_ns;

	uint64_t era;           /* 0 while unknown */
	uint64_t connection;    /* that the era was learned on, as from ps_client_primary */
	int64_t since_loss_ns;  /* as of the latest look */
	int64_t since_known_ns; /* since every node knew of the loss; negative while some do not */

	uint64_t used_bytes, most_bytes; /* of its primary, over all primaries as if they were alike */

	struct chore look;
	char strings[CHORE_CALLS][LOOK_BYTES_MAX]; /* its calls', which never outgrow this */
	struct penstock_redis *node;
	uint64_t asked_on;
	bool is_due;
};

struct watch {
	struct post posts[SHARDS];
	atomic_bool is_single;
	struct redis_script script;
	int64_t longest_lease_ns; /* of any permit that this node has lent */
};

static inline struct post *watch_post(struct watch *watch, unsigned shard)
{
	return &watch->posts[atomic_load_explicit(&watch->is_single, memory_order_relaxed) ? 0 : shard];
}

/* A time that the shard's clock has reached. A fixed window that ends after it still has its keys. */
int64_t ps_watch_reached_ns(struct watch *watch, unsigned shard, int64_t now_ns);

/* An answer that came at `now_ns` showed this time. */
void ps_watch_note_time(struct watch *watch, unsigned shard, int64_t redis_ns, int64_t now_ns);

/* The watch must be zeroed. */
void ps_watch_init(struct penstock_redis *node);

/* Looks at the marks that are due, and at those of new connections. */
void ps_watch_tick(struct penstock_redis *node, unsigned tick, bool is_beat);

bool ps_watch_awaits_answers(const struct watch *watch);

/* Returns: the shard's era, if Redis there knows of every permit that is held under such a lease; else 0. */
uint64_t ps_watch_trusted_era(struct penstock_redis *node, unsigned shard, int64_t lease_ns);

/* The shard's mark was not as expected. */
void ps_watch_doubt(struct watch *watch, unsigned shard);

void ps_watch_append_key(struct penstock_redis *node, unsigned shard, struct buffer *strings);
