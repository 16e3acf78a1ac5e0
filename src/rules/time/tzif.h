/* Reads a zone's offsets from UTC from its file in the system's database (RFC 9636). The C library cannot do this,
 * since it knows only the process's own zone. */
#pragma once

#include "util/arena.h"

struct tzif_transition {
	int64_t unix_s;
	int32_t offset_s;
};

/* When the clocks change each year, in the local time that holds before the change. */
struct yearly_change {
	int month; /* from 1; 0 if `day` counts from the start of the year */
	int week;  /* from 1; 5 is the last */
	int day;   /* of the week from Sunday, or of the year from 0 */
	bool skips_leap_day;
	int32_t time_s; /* after that day's start; it may be negative, or days later */
};

/* Zeroed, it is UTC. Offsets are east of Greenwich. */
struct tzif {
	int32_t first_offset_s;
	struct tzif_transition *transitions;
	size_t count;

	/* The rule for times after the last transition. In Dublin it is winter that differs from the standard time,
	 * so the `summer` offset may be the lower one. */
	int32_t standard_offset_s, summer_offset_s;
	struct yearly_change summer_start, summer_end;
};

/* Returns: false if the bytes are no such file, or the arena is exhausted. */
bool ps_tzif_read(struct penstock_text bytes, struct arena *arena, struct tzif *zone);

/* Step over [+-]hh[:mm[:ss]]. Returns: whether the text starts with that. */
bool ps_tzif_take_time(struct penstock_text *text, int32_t *seconds);

int32_t ps_tzif_offset(const struct tzif *zone, int64_t unix_s);
