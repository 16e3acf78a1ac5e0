#include "cli/replay/record.h"

#include "rules/config/rule.h"

#define OWN_FIELDS 5 /* time, cost, duration, status and verdict */

static size_t find_or_append(struct traffic_fields *fields, struct penstock_text name)
{
	const size_t found = fields_find(fields, name);
	if (found != FIELD_UNUSED)
		return found;
	fields->names[fields->count] = name;
	return fields->count++;
}

static void note_needs(struct traffic_fields *fields, const struct rule *rule)
{
	const struct guard_settings *guard = rule->guard;
	if (rule->public.cost)
		fields->is_amount[fields_find(fields, penstock_text(rule->public.cost))] = true;
	if (guard && !fields->needs_duration && (guard->has_gate || guard->breaker.slow_after_ns))
		fields->needs_duration = &rule->public;
	if (guard && !fields->needs_status &&
	    (guard_needs_status(guard) || guard->breaker.failure_count || guard->breaker.failure_ratio > 0))
		fields->needs_status = &rule->public;
}

bool fields_init(struct traffic_fields *fields, const struct penstock_rules *rules, struct arena *arena)
{
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &fields->attribute_count);
	fields->names = ps_arena_zeroed(arena, fields->attribute_count + OWN_FIELDS, sizeof *fields->names);
	fields->is_amount = ps_arena_zeroed(arena, fields->attribute_count + OWN_FIELDS, sizeof *fields->is_amount);
	if (!fields->names || !fields->is_amount)
		return false;
	for (fields->count = 0; fields->count < fields->attribute_count; fields->count++)
		fields->names[fields->count] = inputs[fields->count];
	fields->time = find_or_append(fields, penstock_text("time"));
	fields->cost = find_or_append(fields, penstock_text("cost"));
	fields->is_amount[fields->cost] = true;
	fields->duration = fields->status = fields->verdict = FIELD_UNUSED;
	for (size_t i = 0; i < rules->count; i++)
		note_needs(fields, &rules->rules[i]);
	if (fields->needs_duration || fields->needs_status) {
		fields->duration = find_or_append(fields, penstock_text("duration"));
		fields->status = find_or_append(fields, penstock_text("status"));
		fields->verdict = find_or_append(fields, penstock_text("verdict"));
		fields->is_amount[fields->duration] = true;
	}
	return true;
}

size_t fields_find(const struct traffic_fields *fields, struct penstock_text name)
{
	for (size_t field = 0; field < fields->count; field++)
		if (text_equal_any_case(fields->names[field], name))
			return field;
	return FIELD_UNUSED;
}
