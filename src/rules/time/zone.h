/* Time zones, from the system's database, and the calendar windows in them. Threads may share all of these. */
#pragma once

#include "rules/yaml/document.h"
#include "util/arena.h"

/* A NULL zone is UTC. */
struct zone;

/* Find a zone by name or offset (+08:00). A NULL node leaves *zone as it is. */
bool ps_zone_read(const struct yaml_node *yaml, struct arena *arena, struct zone **zone, struct penstock_error *error);
const char *ps_zone_name(const struct zone *zone);

/* What the zone's clocks show at that time, in nanoseconds since they showed the start of 1970. */
int64_t ps_zone_local_ns(struct zone *zone, int64_t unix_ns);

/* An ISO 8601 time. One without an offset needs a zone. */
bool ps_yaml_time(const struct yaml_node *yaml, struct zone *zone, int64_t *unix_ns, struct penstock_error *error);

/* Windows that end with each day, week or month of the zone. Returns: NULL if memory ran out. */
const struct penstock_calendar *ps_calendar_new(struct arena *arena, struct zone *zone, enum calendar_unit unit);

/* Windows of so many months, of which one starts on first_day, counted from 1970. In a month that is too short for that
 * date, they start on its last day. Returns: NULL if memory ran out. */
const struct penstock_calendar *ps_calendar_of_months(struct arena *arena, struct zone *zone, unsigned months,
                                                      int64_t first_day);

/* Returns: how many months each window has; 0 for days and weeks, or for NULL. */
unsigned ps_calendar_months(const struct penstock_calendar *calendar);

/* Either may be NULL. */
bool ps_calendar_equal(const struct penstock_calendar *first, const struct penstock_calendar *second);
