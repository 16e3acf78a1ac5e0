/* One request as read from the traffic, with only the fields that the replay needs. */
#pragma once

#include "penstock/rules.h"
#include "util/arena.h"

#define FIELD_UNUSED SIZE_MAX
#define RECORD_VALUES_MAX 4096

/* A field is an index into `names`: first the attributes that the rules read, then those below if not among them. */
struct traffic_fields {
	struct penstock_text *names;
	bool *is_amount; /* by field: whether it is a number, such as a cost or a duration */
	size_t count;
	size_t attribute_count;
	size_t time, cost;
	size_t duration, status, verdict; /* FIELD_UNUSED unless a rule follows requests to their end */
	/* The first rule that needs the requests' durations, and the first that needs their statuses; or NULL. */
	const struct penstock_rule *needs_duration, *needs_status;
};

/* `fields` starts zeroed. Returns: false if out of memory. */
bool fields_init(struct traffic_fields *fields, const struct penstock_rules *rules, struct arena *arena);

/* Letter case is ignored. Returns: the field, or FIELD_UNUSED. */
size_t fields_find(const struct traffic_fields *fields, struct penstock_text name);

struct field_value {
	size_t field;
	struct penstock_text text;
};

/* Its texts point into the line that was read. */
struct traffic_record {
	uint64_t line;
	int64_t time_ns;
	size_t count; /* above RECORD_VALUES_MAX if values were left out */
	struct field_value values[RECORD_VALUES_MAX];
};

static inline void record_add(struct traffic_record *record, size_t field, struct penstock_text text)
{
	if (field != FIELD_UNUSED && record->count++ < RECORD_VALUES_MAX)
		record->values[record->count - 1] = (struct field_value){ field, text };
}
