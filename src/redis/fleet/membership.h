/* A node's membership: by heartbeats it learns the fleet's key secret, the number of nodes and Redis's time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/table/key.h"
#include "redis/client/periodic_call.h"

#define FLEET_TAG "{fleet}"
#define FLEET_RECORD_BYTES 32
#define FLEET_BEAT_MS 500
#define FLEET_MEMORY_BEATS 10

struct penstock_redis;

struct fleet {
	/* Any thread may read these. */
	_Atomic uint32_t nodes;          /* 0 while unknown */
	_Atomic int64_t clock_offset_ns; /* Redis's time less the monotonic clock; by the system's clock until known */
	atomic_uint secret_version;      /* 0 while unknown */

	pthread_mutex_t lock; /* over `record` */
	unsigned char record[FLEET_RECORD_BYTES];

	struct redis_script script;
	char name[17];
	uint32_t recent_nodes[FLEET_MEMORY_BEATS];
	unsigned answered_beats;
	struct chore beat;
	bool missed; /* the latest one failed */
};

/* Returns: 0 or -errno. */
int ps_fleet_init(struct penstock_redis *node);

/* Sends a heartbeat if Redis can be reached. One that does not stay takes the node off the list. */
void ps_fleet_beat(struct penstock_redis *node, bool stays);

/* The name of one of the fleet's own keys, as a call's argument. */
void ps_fleet_append_key(const struct penstock_redis *node, const char *suffix, struct buffer *strings);

struct key_secret ps_fleet_secret(struct fleet *fleet);
