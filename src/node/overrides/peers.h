/* What the nodes that share a Redis tell each other, in two registries there: the overrides, and a description of each
 * node. Every node publishes the overrides that Redis lacks, so they outlast an outage and an emptied Redis. */
#pragma once

#include "node/overrides/override_set.h"
#include "redis/store/registry.h"

#define PEERS_SYNC_MS 250

struct peers {
	/* Set these first. */
	struct penstock_store *store; /* NULL without Redis */
	struct override_set *overrides;
	void (*received)(struct peers *peers); /* Redis has listed its overrides, so the set may have changed */

	struct fleet_registry override_registry, node_registry;
	struct buffer outdated; /* overrides to remove from Redis, each ended by a NUL */
	size_t outdated_count;
	struct json_t *nodes; /* each node's description, as text, by its "id" */
	char *own_text;       /* this node's, as last published */
	unsigned syncs;
};

void ps_peers_init(struct peers *peers);

/* Call both every PEERS_SYNC_MS, and after a change. `self` is a JSON object that describes this node; NULL takes the
 * node out of the registry. */
void ps_peers_sync_overrides(struct peers *peers);
void ps_peers_heartbeat(struct peers *peers, const char *self);

/* Writes the other nodes' descriptions as items of an open array. */
void ps_peers_write(const struct peers *peers, struct json_writer *json);

/* After the store has been freed. */
void ps_peers_free(struct peers *peers);
