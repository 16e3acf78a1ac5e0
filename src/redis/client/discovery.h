/* Topology discovery: finds which primary serves each slot, and polls for changes. It asks the configured addresses
 * (the seeds), which may be plain servers, sentinels or nodes of a Cluster. */
#pragma once

#include "redis/client/connection.h"

struct slot_range {
	unsigned first, last;
	struct endpoint primary;
};

struct discovery_events {
	/* Gives the whole slot map. Outside a Cluster it is one range. */
	void (*found)(void *owner, const struct slot_range *ranges, size_t count, bool cluster);
	void (*problem)(void *owner, const struct endpoint *endpoint, enum redis_severity severity, const char *reason);
	/* Every server that could be asked has failed since the last map was found. */
	void (*exhausted)(void *owner);
};

/* Set the first four fields and zero the rest. */
struct discovery {
	uv_loop_t *loop;
	const struct redis_settings *settings;
	const struct discovery_events *events;
	void *owner;

	struct slot_range *ranges; /* a cluster's last map, whose primaries are candidates after the seeds */
	size_t range_count;
	size_t candidate, failures;
	unsigned attempts;
	struct endpoint endpoint;
	struct redis_connection *connection;
	struct pending_reply query;
	enum redis_mode mode;
	bool searching;
	uint64_t opened_ms, asked_ms;
};

/* Call it several times a second. While `is_degraded` it asks on every tick, and moves on to another server each
 * second. */
void ps_discovery_tick(struct discovery *discovery, bool is_degraded);

/* Asks now, unless a search is under way. */
void ps_discovery_start(struct discovery *discovery);

void ps_discovery_stop(struct discovery *discovery);
