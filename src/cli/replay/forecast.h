/* Estimates how long the waiting rooms' lines would grow. Recorded requests do not come back for their turn, so each is
 * treated as a visitor who stays, in a line that moves at its limit's rate. */
#pragma once

#include "penstock/rules.h"
#include "util/map.h"

struct room_forecast {
	uint64_t queued, longest_line;
	int64_t longest_wait_ns, clears_ns;

	struct map keys; /* maps each key to its index in `lines` */
	struct forecast_line *lines;
	size_t line_count;
};

struct forecast {
	struct room_forecast *rooms; /* by rule */
	bool has_rooms;
	struct arena *arena;
};

/* Returns: false if out of memory. */
bool forecast_init(struct forecast *forecast, const struct penstock_rules *rules, struct arena *arena);

void forecast_add(struct forecast *forecast, int64_t time_ns, const struct penstock_answer *answer);
