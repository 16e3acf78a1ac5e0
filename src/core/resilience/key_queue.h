/* The state of one key of a gate while it is in use: its count of permits and its queue of waiters. The gate's mutex
 * covers it. */
#pragma once

#include "core/table/key_map.h"
#include "penstock/concurrency.h"
#include "util/heap.h"

/* What a leased gate knows about a key's record in the store. */
struct key_lease {
	struct heap_node next_report; /* when the next report to the store is due */
	int64_t recorded_until_ns;    /* when the record expires at the latest; 0 if there is none */
	uint32_t held_elsewhere;
	bool report_in_flight;
	bool is_dirty; /* it has changed since the last report was made */
};

struct penstock_key_queue {
	struct key_map_node node;
	uint32_t in_flight, waiting;
	struct penstock_permit *first, *last;
	struct key_lease lease;
};

/* Inserts the permit behind every waiter whose reserve is no greater. */
void ps_key_queue_insert(struct penstock_key_queue *queue, struct penstock_permit *permit);
void ps_key_queue_remove(struct penstock_key_queue *queue, struct penstock_permit *permit);
