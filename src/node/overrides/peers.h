/* What the nodes that share a Redis tell each other: the overrides, and who runs which version of the rule file. Each
 * node posts the overrides that Redis lacks, so they also outlast an outage and an empty Redis. */
#pragma once

#include "node/overrides/override_set.h"
#include "redis/store/registry.h"

#define FLEET_VISIT_MS 250

struct peers {
	struct penstock_store *store;
	struct override_set *overrides;
	void (*heard)(struct peers *peers); /* the book may have changed */

	struct fleet_registry override_board, node_board;
	json_t *outdated; /* texts to take off the board */
	json_t *nodes;    /* what each has posted of itself, by its "id" */
	char *own_text;
	unsigned visits;
};

/* Set the first three fields first. */
void peers_init(struct peers *peers);

/* Call both every FLEET_VISIT_MS, and when there is news. `self` describes this node; NULL takes it off the board. */
void peers_share_overrides(struct peers *peers);
void peers_call_roll(struct peers *peers, const json_t *self);

/* After the store. */
void peers_free(struct peers *peers);
