/* What this node knows of its fleet through Redis, and the background calls that keep that knowledge current. Each part
 * has a header of its own. The calls are made on one loop (see store/loop_thread.c); whatever is not marked as safe for
 * any thread needs that loop's lock. */
#pragma once

#include "redis/fleet/copies.h"
#include "redis/fleet/health.h"
#include "redis/fleet/lease_renewer.h"
#include "redis/fleet/membership.h"
#include "redis/fleet/memory_quota.h"
#include "redis/fleet/pass_sync.h"
#include "redis/fleet/recovery.h"
#include "redis/fleet/recovery_file.h"
#include "redis/fleet/restart_detector.h"
#include "redis/fleet/restorer.h"
#include "redis/fleet/schemas.h"
#include "util/clock.h"

#define FLEET_TAG "{fleet}" /* puts the fleet's own keys in one cluster slot */

struct fleet {
	struct key_space keys;       /* never changes, so any thread may read it */
	struct redis_client *client; /* for the background calls */
	struct health health;
	struct membership membership;
	struct schema_table schemas;
	struct restart_detector detector;
	struct memory_quota memory;
	struct lease_renewer renewer;
	struct pass_sync pass_sync;
	struct copies copies;
	struct loss_recovery recovery;
	struct restorer restorer;
	struct recovery_file file;
};

/* This node's monotonic time, and its estimate of Redis's Unix time. Any thread may call it. */
static inline struct moment fleet_now(const struct fleet *fleet)
{
	const int64_t now_ns = system_monotonic_ns();
	const int64_t offset_ns = atomic_load_explicit(&fleet->membership.clock_offset_ns, memory_order_relaxed);
	return (struct moment){ now_ns, now_ns + offset_ns };
}

/* Adds one of the fleet's own keys to a call. Any thread may call it. */
static inline void fleet_add_key(const struct fleet *fleet, struct redis_call *call, const char *suffix)
{
	char name[KEY_NAME_SIZE];
	snprintf(name, sizeof name, "%s" FLEET_TAG "%s", fleet->keys.prefix, suffix);
	ps_redis_call_add_key(call, name, strlen(name));
}

/* Keys may share a call if their shards are equal modulo this: all keys on a single primary, and in a Cluster those of
 * one shard. */
static inline unsigned shard_groups(const struct redis_client *client)
{
	return ps_client_is_single(client) ? 1 : SHARDS;
}
