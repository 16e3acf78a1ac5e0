/* --html: writes the replay's report as one HTML page that needs no other file. */
#pragma once

#include "cli/replay/compare.h"

#define HTML_PLOTTED_RULES_MAX 100

struct html_report {
	const struct penstock_rules *rules;
	struct timeline timeline; /* offered and admitted: of all the traffic, then of each rule */
};

void html_report_init(struct html_report *report, const struct penstock_rules *rules);
void html_report_destroy(struct html_report *report);

void html_report_add(struct html_report *report, int64_t time_ns, const struct penstock_answer *answer);

/* `comparison` may be NULL. Any failure is printed. Returns: an exit_status. */
int html_report_write(const struct html_report *report, const char *summary, const struct comparison *comparison,
                      const char *path);
