/* A rule's `active` setting: the dates and weekly hours in which the rule applies. */
#pragma once

#include "rules/time/zone.h"

struct weekly_hours {
	unsigned days;               /* a bit for each day that it starts on; bit 0 is Monday */
	int64_t start_ns, length_ns; /* from the day's start. It may run into the next day */
};

struct schedule {
	int64_t from_ns, until_ns;
	struct weekly_hours *hours; /* with none, the rule applies at all hours */
	size_t hours_count;
	struct zone *zone;
};

/* `zone` is the rule's, which the setting may replace by its own. A NULL node leaves *result as it is. */
bool ps_schedule_read(const struct yaml_node *yaml, struct zone *zone, struct arena *arena,
                      const struct schedule **result, struct penstock_error *error);

bool ps_schedule_is_active(const struct schedule *schedule, int64_t unix_ns);
