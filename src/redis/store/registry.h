/* The fleet registry: named sets of texts in Redis, each text with an expiry time, through which nodes publish things
 * to each other, such as overrides and their own addresses (lua/registry.lua). Every `store` here must be one from
 * penstock_redis_store_on_loop(). */
#pragma once

#include "core/table/key.h"
#include "penstock/redis.h"

struct registry_entry {
	const char *text;
	int64_t until_ms; /* Unix time on Redis's clock; 0 removes the text */
};

/* One of the sets. It must stay in place until its store is freed. */
struct fleet_registry {
	const char *name; /* letters only */
	/* Receives the whole set after a sync that asked for it. The texts last only for this call. */
	void (*listed)(struct fleet_registry *registry, const struct penstock_text *texts, size_t count);
	bool is_syncing;
};

/* Writes the entries, which are copied, and if `lists` reads the set back. It does nothing if Redis cannot be reached,
 * or if it `lists` and the previous sync is under way. */
void ps_registry_sync(struct fleet_registry *registry, struct penstock_store *store,
                      const struct registry_entry *entries, size_t count, bool lists);

/* Whether the store has connected, or has failed to. */
bool ps_fleet_is_settled(struct penstock_store *store);
/* Whether a call could be sent now to the primary that has the fleet's own keys, or to every primary. Unlike `healthy`
 * in the statistics, this is true as soon as Redis is back. */
bool ps_fleet_reaches_registry(struct penstock_store *store);
bool ps_fleet_reaches_all(struct penstock_store *store);
/* Unix time on Redis's clock, as far as it is known. */
int64_t ps_fleet_now_ns(struct penstock_store *store);
/* This node's name, which is unique in the fleet. */
const char *ps_fleet_node_name(struct penstock_store *store);
/* Unlike that name, this is kept in the state file, so the next process has it too. */
uint64_t ps_fleet_lasting_id(struct penstock_store *store);

/* The secret that the fleet hashes keys with. Any thread may call it. Returns: false until this node knows it. */
bool ps_fleet_hash_secret(struct penstock_redis *redis, struct key_secret *secret);
