/* What is left of each `total`, for showing. A table holds only the hashes of its keys, so there is no list of them to
 * go by. A keyed total is watched for the keys that an operator has restocked and, if its key names goods, for those
 * that have been busy on this node. It all runs on the node's thread. */
#pragma once

#include <uv.h>

#include "node/overrides/override.h"

#define STOCK_KEYS_MAX 32 /* for each rule */

struct node;

struct stock_item {
	struct link link;
	const char *rule;
	char key[SHOWN_KEY_SIZE]; /* as shown; empty for a rule with no key */
	bool is_known;            /* false until it has been read, and while Redis is down */
	struct penstock_amount remaining;
	bool is_listed; /* false while nothing tells that the key is a real one */

	struct key_values values;
	uint64_t busy_ms; /* when it was last busy or restocked, on the loop's clock */
	bool is_reading;
	struct penstock_job job;
	struct stock_watch *watch;
	struct arena arena;
};

struct stock_watch {
	struct node *node;
	struct link items, readings;
	uv_timer_t timer, deadline;
};

#define FOR_EACH_STOCK_ITEM(item, watch) LIST_FOR_EACH (struct stock_item, item, &(watch)->items, link)

/* Only a host that shows the figures needs to open it. Closing and restocking do nothing to one that is zeroed. */
void ps_stock_open(struct stock_watch *watch, struct node *node);
/* Before the node's callers are closed. */
void ps_stock_close(struct stock_watch *watch);

/* Start zeroed. It must stay in place until `done` is called or it is cancelled. */
struct stock_reading {
	struct link link;
	void (*done)(struct stock_reading *reading);
};

/* Brings the items up to date, and calls `done`, perhaps before this returns. Redis is waited for only briefly. */
void ps_stock_read(struct stock_watch *watch, struct stock_reading *reading);

static inline void stock_reading_cancel(struct stock_reading *reading)
{
	link_remove(&reading->link);
}

/* Watches that key, if the outcome's rule has a total. */
void ps_stock_restocked(struct stock_watch *watch, const struct penstock_outcome *outcome,
                        const struct key_values *key);
