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
bool missing_fields_init(struct missing_fields *missing, const struct traffic_fields *fields, struct arena *arena);

void missing_fields_note(struct missing_fields *missing, const struct traffic_record *record);

/* Fails the traffic if a rule's key or cost was in no request so far, nor is a column of `header`, which may be NULL.
 * Returns: whether all were found. */
bool missing_fields_check(const struct missing_fields *missing, const struct penstock_rules *rules,
                          struct traffic *traffic, const struct csv *header);

/* Name on stderr the other attributes that were in no request, such as those of a `match`. */
void missing_fields_report(const struct missing_fields *missing, const struct traffic *traffic);
