/* Detects two things that a missing key cannot reveal: that Redis has lost data, as in a restart or a failover, and
 * that its clock has stepped back since the key expired.
 *
 * The fleet keeps an epoch record beside its keys: one on a single primary, and one for each shard in a Cluster. Nodes
 * probe it regularly (lua/restart_detector.lua). It holds the latest time that the clock there has reached, and an
 * epoch, which changes when the record is lost or turns up in another server process. The same probe serves
 * the recovery of hard caps (recovery.h). */
#pragma once

#include <stdatomic.h>

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

struct fleet;

/* What this node knows of one epoch record, and of the primary that holds it. */
struct shard_status {
	/* The primary's clock is at least this far ahead of the monotonic one, unless it has stepped back. */
	_Atomic int64_t offset_ns;
	_Atomic int64_t latest_ns;

	uint64_t epoch;                  /* 0 while unknown */
	uint64_t connection;             /* on which the epoch was read, as from ps_client_connection_id() */
	int64_t since_loss_ns;           /* since data was last lost, as of the latest probe */
	int64_t since_known_ns;          /* since every node knew of that loss; negative while some do not */
	uint64_t used_bytes, most_bytes; /* the primary's memory, times the number of primaries */

	struct periodic_call probe;
	struct fleet *fleet;
	uint64_t probed_on; /* the connection of the probe in flight */
	bool is_due;        /* probe on the next tick */
};

/* Zeroed, it is ready for use. */
struct restart_detector {
	struct shard_status shards[SHARDS];
	atomic_bool is_single;    /* there is one primary, so the first status stands for every shard */
	int64_t longest_lease_ns; /* of any shared gate on this node */
};

/* Returns: the shard in which this shard's epoch record lies. */
static inline unsigned detector_record_shard(const struct restart_detector *detector, unsigned shard)
{
	return atomic_load_explicit(&detector->is_single, memory_order_relaxed) ? 0 : shard;
}

static inline struct shard_status *detector_status(struct restart_detector *detector, unsigned shard)
{
	return &detector->shards[detector_record_shard(detector, shard)];
}

/* Returns: a time that the shard's clock has reached. A fixed window that ends after it still has its keys.
 * Any thread may call this and the next. */
int64_t ps_detector_reached_ns(struct restart_detector *detector, unsigned shard, int64_t now_ns);
/* A reply that came at `now_ns` showed `redis_ns` on the shard's clock. */
void ps_detector_note_time(struct restart_detector *detector, unsigned shard, int64_t redis_ns, int64_t now_ns);

/* Probes the records that are due, and those on new connections. */
void ps_detector_tick(struct fleet *fleet, unsigned tick, bool is_heartbeat);
bool ps_detector_awaits_replies(const struct restart_detector *detector);

/* Returns: the shard's epoch, if its primary knows of every permit that is held under a lease this long; else 0. */
uint64_t ps_detector_trusted_epoch(struct fleet *fleet, unsigned shard, int64_t lease_ns);

/* Adds the key of the shard's epoch record to a call. */
void ps_detector_add_key(struct fleet *fleet, unsigned shard, struct redis_call *call);

void ps_detector_destroy(struct restart_detector *detector);
