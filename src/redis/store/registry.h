/* Boards in Redis on which the nodes of a fleet post texts for each other. For a store on your own loop. */
#pragma once

#include "penstock/redis.h"

struct registry_entry {
	const char *text;
	int64_t until_ms; /* by the fleet's clock; 0 takes the text off */
};

/* One visit to a board at a time. It must stay in place until its store is freed. */
struct fleet_registry {
	const char *name; /* of the board: letters only */
	/* Called with all that is on the board after a visit that asked for it, which the texts do not outlast. */
	void (*listed)(struct fleet_registry *registry, const struct penstock_text *texts, size_t count);
	bool is_syncing;
};

/* Does nothing while the last visit is under way, or Redis cannot be reached. The postings are copied. */
void ps_registry_sync(struct fleet_registry *registry, struct penstock_store *store,
                      const struct registry_entry *postings, size_t count, bool lists);

/* Whether the store has connected, or has failed to. */
bool ps_fleet_is_settled(struct penstock_store *store);

/* Unix time by Redis's clock, as far as it is known. */
int64_t ps_fleet_now_ns(struct penstock_store *store);

/* What tells this node from the others. */
const char *ps_fleet_node_name(struct penstock_store *store);
