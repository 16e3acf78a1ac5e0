/* A rule's `active`: when it holds. */
#pragma once

#include "rules/time/zone.h"

struct weekly_hours {
	unsigned days;               /* that it starts on; bit 0 is Monday */
	int64_t start_ns, length_ns; /* from the day's start. It may run into the next day */
};

struct schedule {
	int64_t from_ns, until_ns;
	struct weekly_hours *hours; /* none: at all hours */
	size_t hours_count;
	struct zone *zone;
};

/* Set schedule->zone first. */
bool ps_schedule_read(const struct yaml_node *yaml, struct arena *arena, struct schedule *schedule,
                      struct penstock_error *error);

bool ps_schedule_is_active(const struct schedule *schedule, int64_t unix_ns);
