/* Finds the attributes that the rules read but that never occur in the traffic. A misspelt key would otherwise go
 * unnoticed, and put every request under one limit. */
#pragma once

#include "cli/replay/traffic.h"

struct missing_fields {
	const struct traffic_fields *fields;
	size_t unseen_count;
	struct missing_field {
		size_t field;
		size_t source; /* the field that it can be worked out from, or FIELD_UNUSED */
	} * unseen;
};

/* Returns: false if out of memory. */
bool missing_fields_init(struct missing_fields *missing, const struct traffic_fields *fields,
                         const struct penstock_rules *rules);
void missing_fields_destroy(struct missing_fields *missing);

void missing_fields_note(struct missing_fields *missing, const struct traffic_record *record);

/* Fail the traffic if a rule's key or cost is in no column of its CSV header. Returns: whether all are. */
bool missing_fields_check_header(const struct missing_fields *missing, const struct penstock_rules *rules,
                                 struct traffic *traffic);

/* At the end: fail the traffic if a rule's key or cost was in no request. Returns: whether all were. */
bool missing_fields_check(const struct missing_fields *missing, const struct penstock_rules *rules,
                          struct traffic *traffic);

/* Name on stderr the other attributes that were in no request, such as those of a `match`. */
void missing_fields_report(const struct missing_fields *missing, const char *file_name);
