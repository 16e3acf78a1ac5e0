#include "cli/replay/record.h"

#include <stdlib.h>

#include "cli/replay/in_flight.h"
#include "util/text.h"

#define OWN_FIELDS 5

static size_t find_or_append(struct traffic_fields *fields, struct penstock_text name)
{
	const size_t found = fields_find(fields, name);
	if (found != FIELD_UNUSED)
		return found;
	fields->names[fields->count] = name;
	return fields->count++;
}

bool fields_init(struct traffic_fields *fields, const struct penstock_rules *rules)
{
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &fields->attribute_count);
	fields->names = calloc(fields->attribute_count + OWN_FIELDS, sizeof *fields->names);
	fields->is_amount = calloc(fields->attribute_count + OWN_FIELDS, sizeof *fields->is_amount);
	if (!fields->names || !fields->is_amount)
		return false;
	for (fields->count = 0; fields->count < fields->attribute_count; fields->count++)
		fields->names[fields->count] = inputs[fields->count];
	fields->time = find_or_append(fields, penstock_text("time"));
	fields->cost = find_or_append(fields, penstock_text("cost"));
	fields->is_amount[fields->cost] = true;
	fields->duration = fields->status = fields->verdict = FIELD_UNUSED;
	if (rule_needing_durations(rules) || rule_needing_statuses(rules)) {
		fields->duration = find_or_append(fields, penstock_text("duration"));
		fields->status = find_or_append(fields, penstock_text("status"));
		fields->verdict = find_or_append(fields, penstock_text("verdict"));
		fields->is_amount[fields->duration] = true;
	}
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const char *cost = penstock_rules_at(rules, i)->cost;
		if (cost)
			fields->is_amount[fields_find(fields, penstock_text(cost))] = true;
	}
	return true;
}

void fields_destroy(struct traffic_fields *fields)
{
	free(fields->names);
	free(fields->is_amount);
}

size_t fields_find(const struct traffic_fields *fields, struct penstock_text name)
{
	for (size_t field = 0; field < fields->count; field++)
		if (text_equal_any_case(fields->names[field], name))
			return field;
	return FIELD_UNUSED;
}
