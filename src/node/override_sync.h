/* Keeps the rules in force in step with the overrides: those set on this node, those that other nodes publish, and
 * their expiry. The nodes that share a Redis keep two registries there: the overrides, and a description of each node.
 * Every node publishes the overrides that Redis lacks, so they outlast an outage and an emptied Redis.
 *
 * A node's description also says which changes it has in force, for confirmation.h. */
#pragma once

#include "net/address.h"
#include "net/loop.h"
#include "node/overrides/override_set.h"
#include "redis/store/registry.h"

#define DIGEST_TEXT_SIZE 17

struct node;

struct override_sync {
	uv_timer_t timer;
	struct task task;
	struct fleet_registry override_registry, node_registry;
	struct buffer outdated; /* overrides to remove from Redis, each ended by a NUL */
	size_t outdated_count;
	struct json_t *peers;      /* each other node's description, by its "place" */
	uint64_t listings;         /* how often `peers` has been read */
	struct buffer description; /* this node's, as last published, with a NUL */
	unsigned syncs;
	char host[256];
	char address[ADDRESS_TEXT_SIZE]; /* empty until the node is announced */
	char place[DIGEST_TEXT_SIZE];    /* a hash of those two and of its state file, which outlasts a restart */
	int64_t started_ns;              /* Unix time */

	/* As of when the changes were last put in force. */
	char digest[DIGEST_TEXT_SIZE]; /* see ps_overrides_digest */
	uint64_t standing_position;    /* in their log */

	struct link confirmations;
	uv_timer_t confirmation_timer;
};

/* Blocking: runs the loop to learn the fleet's overrides before the first request. That takes up to a second, and
 * longer only while standing overrides keep arriving. */
void ps_override_sync_start(struct node *node);
/* From now on the other nodes list this one, under that address. */
void ps_override_sync_announce(struct node *node, const char *address);
/* Publishes the overrides and puts them in force. A timer calls it too, several times a second. */
void ps_override_sync_run(struct node *node);
/* Publishes what Redis lacks, and reads the nodes' descriptions, without waiting for the timer. */
void ps_override_sync_hurry(struct node *node);

/* Writes an array that describes each node of the fleet, this one first. */
void ps_override_sync_write_nodes(const struct node *node, struct json_writer *json, const char *name);

/* Close it before the node's store is freed, and free it after the loop has closed. */
void ps_override_sync_close(struct node *node);
void ps_override_sync_free(struct node *node);
