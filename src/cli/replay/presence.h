/* Which of the attributes that the rules read occur in the traffic. A misspelt key would otherwise go unnoticed, and
 * put every request under one limit. */
#pragma once

#include "cli/replay/traffic.h"

struct presence {
	const struct fields *fields;
	size_t unseen_count;
	struct unseen {
		size_t field;
		size_t source; /* the field that it can be worked out from, or FIELD_UNUSED */
	} * unseen;
};

/* Returns: false if out of memory. */
bool presence_init(struct presence *presence, const struct fields *fields, const struct penstock_rules *rules);
void presence_destroy(struct presence *presence);

void presence_note(struct presence *presence, const struct record *record);

/* Fail the traffic if a rule's key or cost is in no column of its CSV header. Returns: whether all are. */
bool presence_check_header(const struct presence *presence, const struct penstock_rules *rules,
                           struct traffic *traffic);

/* At the end: fail the traffic if a rule's key or cost was in no request. Returns: whether all were. */
bool presence_check(const struct presence *presence, const struct penstock_rules *rules, struct traffic *traffic);

/* Name on stderr the other attributes that were in no request, such as those of a `match`. */
void presence_report(const struct presence *presence, const char *file_name);
