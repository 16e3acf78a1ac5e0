/* Dates and times of day, as ISO 8601 writes them. The parsers report problems as those of quantity.h do. */
#pragma once

#include "penstock/rules.h"

/* ISO 8601, from 1970 to PENSTOCK_TIME_MAX: 2027-06-18T09:50:00.25+08:00. A space may stand for the T, and the seconds
 * or the whole time of day may be left out. With no offset, *has_offset is false and the time is read as UTC. */
const char *ps_parse_time(struct penstock_text text, int64_t *unix_ns, bool *has_offset);

/* 09:30 or 09:30:15, up to 24:00. */
const char *ps_parse_time_of_day(struct penstock_text text, int64_t *ns);

/* Days from 1970-01-01 to a date; month and day count from 1. */
int64_t ps_days_from_date(int year, int month, int day);
