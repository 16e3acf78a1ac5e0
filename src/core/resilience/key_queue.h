/* The keys of a gate that are in use, each with its count of permits and its queue. The gate's lock covers them. */
#pragma once

#include "core/table/key_map.h"
#include "penstock/concurrency.h"
#include "util/heap.h"

/* What a lane knows of its record in a store. */
struct lane_lease {
	struct heap_node turn;     /* when the store is next told */
	int64_t recorded_until_ns; /* by when the record has lapsed; 0 if there is none */
	uint32_t held_elsewhere;
	bool report_in_flight, is_dirty;
};

struct penstock_lane {
	struct key_map_node node;
	uint32_t in_flight, waiting;
	struct penstock_permit *first, *last;
	struct lane_lease lease;
};

/* Behind every waiter whose reserve is no greater. */
void ps_lane_enqueue(struct penstock_lane *lane, struct penstock_permit *permit);
void ps_lane_dequeue(struct penstock_lane *lane, struct penstock_permit *permit);
