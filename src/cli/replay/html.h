/* --html: writes the replay's report, with its plots, as one HTML page that needs no other file. */
#pragma once

#include "cli/replay/timeline.h"
#include "penstock/rules.h"

/* Counts a request in the plots: first that of all the traffic, then one for each rule. */
void html_count(struct timeline *timeline, int64_t time_ns, const struct penstock_answer *answer);

struct html_report {
	const struct penstock_rules *rules;
	const char *summary;
	const struct timeline *traffic;    /* from html_count() */
	const struct timeline *algorithms; /* from --compare, or NULL */
};

/* Any failure is printed. Returns: an exit_status. */
int html_write(const struct html_report *report, const char *path);
