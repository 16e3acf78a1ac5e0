/* Keeps this node on the fleet's list with heartbeats (lua/heartbeat.lua). Their replies give the secret that the fleet
 * hashes keys with, the number of nodes and of those that hold copies (copies.h), and Redis's time. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "redis/client/periodic_call.h"
#include "redis/format/keys.h"

#define FLEET_RECORD_BYTES 32
#define HEARTBEAT_MS 500
#define HEARTBEATS_REMEMBERED 10

struct fleet;

/* After an outage the first node back finds itself alone, so a lower count is believed only once it has lasted. */
struct recent_count {
	uint32_t latest[HEARTBEATS_REMEMBERED];
	uint32_t most;
};

struct membership {
	/* Any thread may read these five. */
	atomic_bool is_holder;           /* it may hold copies, so the others wait for it after a loss */
	_Atomic uint32_t nodes;          /* 0 while unknown */
	_Atomic int64_t clock_offset_ns; /* Redis's time less the monotonic clock; by the system's clock until known */
	atomic_uint secret_version;      /* rises when the secret changes; 0 while it is unknown */
	char name[17];                   /* this node's: random, in hexadecimal */

	pthread_mutex_t lock; /* over `record` */
	unsigned char record[FLEET_RECORD_BYTES];

	bool has_saved_record, offers_saved_record; /* it is from the state file, and the fleet may have another */

	uint64_t holder; /* this node's name among the holders, which outlasts a restart */
	struct recent_count recent_nodes, holders;
	unsigned answered_heartbeats;
	struct periodic_call heartbeat;
	bool missed;     /* the latest heartbeat failed */
	bool is_counted; /* among the holders, by the latest heartbeat */
};

/* Returns: 0 or -errno. */
int ps_membership_init(struct membership *membership, const struct key_space *keys);

/* Takes up what an earlier process of this node knew. `record` may be NULL. */
void ps_membership_resume(struct membership *membership, uint64_t holder, uint32_t holders, const void *record);

/* Sends a heartbeat if Redis can be reached. Unless `is_staying`, it takes the node off the list. */
void ps_membership_heartbeat(struct fleet *fleet, bool is_staying);

/* Any thread may call it. */
struct key_secret ps_membership_secret(struct membership *membership);
