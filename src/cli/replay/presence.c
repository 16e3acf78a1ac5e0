#include "cli/replay/presence.h"

#include <stdlib.h>

#include "cli/replay/flights.h"
#include "util/text.h"

static void expect_if(struct presence *presence, bool is_needed, size_t field)
{
	if (is_needed && field >= presence->fields->attribute_count)
		presence->unseen[presence->unseen_count++] = (struct unseen){ field, FIELD_UNUSED };
}

bool presence_init(struct presence *presence, const struct fields *fields, const struct penstock_rules *rules)
{
	*presence = (struct presence){ .fields = fields, .unseen = calloc(fields->count, sizeof *presence->unseen) };
	if (!presence->unseen)
		return false;
	for (size_t field = 0; field < fields->attribute_count; field++) {
		const char *source = penstock_attribute_source(fields->names[field].bytes);
		presence->unseen[presence->unseen_count++] = (struct unseen){
			.field = field,
			.source = source ? fields_find(fields, penstock_text(source)) : FIELD_UNUSED,
		};
	}
	expect_if(presence, rule_needing_durations(rules), fields->duration);
	expect_if(presence, rule_needing_statuses(rules), fields->status);
	return true;
}

void presence_destroy(struct presence *presence)
{
	free(presence->unseen);
}

/* Whether the target or Cookie header yields `name`. In doubt, as with a name that is percent-encoded, it does. */
static bool may_yield(struct penstock_text source, struct penstock_text name)
{
	const struct penstock_text kind = text_cut(&name, '.');
	if (text_is(kind, "param"))
		return true;
	const bool is_query = text_is(kind, "query");
	if (is_query)
		text_cut(&source, '?');
	while (source.length) {
		struct penstock_text pair = text_cut(&source, is_query ? '&' : ';');
		const struct penstock_text given = text_trim(text_cut(&pair, '='));
		if (text_equal_any_case(given, name) || (given.length > name.length && text_has(given, '%')))
			return true;
	}
	return false;
}

static bool occurs(const struct presence *presence, struct unseen wanted, const struct record *record)
{
	for (const struct value *value = record->values; value < record->values + record->count; value++) {
		if (value->field == wanted.field && value->text.length)
			return true;
		if (value->field == wanted.source && may_yield(value->text, presence->fields->names[wanted.field]))
			return true;
	}
	return false;
}

void presence_note(struct presence *presence, const struct record *record)
{
	for (size_t i = presence->unseen_count; i--;)
		if (occurs(presence, presence->unseen[i], record))
			presence->unseen[i] = presence->unseen[--presence->unseen_count];
}

static bool has_column(const struct csv *header, struct unseen wanted)
{
	for (size_t i = 0; i < header->column_count; i++)
		if (header->fields[i] != FIELD_UNUSED &&
		    (header->fields[i] == wanted.field || header->fields[i] == wanted.source))
			return true;
	return false;
}

/* header: if given, one of its columns counts as an occurrence. */
static bool is_absent(const struct presence *presence, const char *name, const struct csv *header)
{
	const size_t field = fields_find(presence->fields, penstock_text(name));
	for (size_t i = 0; i < presence->unseen_count; i++)
		if (presence->unseen[i].field == field)
			return !header || !has_column(header, presence->unseen[i]);
	return false;
}

static bool fail_absent(struct traffic *traffic, const struct penstock_rule *rule, const char *part, const char *name)
{
	const char *hint = traffic->format != TRAFFIC_ACCESS_LOG
	                           ? ""
	                           : " (an access log gives ip, user, method, path, query.*, header.referer, "
	                             "header.user-agent, status, bytes and its name=value fields)";
	return traffic_fail(traffic, EXIT_BAD_INPUT,
	                    "rule \"%s\" takes its %s from `%s`, which appears nowhere in the traffic%s", rule->name,
	                    part, name, hint);
}

static bool check_rules(const struct presence *presence, const struct penstock_rules *rules, struct traffic *traffic,
                        const struct csv *header)
{
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const struct penstock_rule *rule = penstock_rules_at(rules, i);
		for (size_t k = 0; k < rule->key_count; k++)
			if (is_absent(presence, rule->key[k], header))
				return fail_absent(traffic, rule, "key", rule->key[k]);
		if (rule->cost && is_absent(presence, rule->cost, header))
			return fail_absent(traffic, rule, "cost", rule->cost);
	}
	const struct penstock_rule *timed = rule_needing_durations(rules), *judged = rule_needing_statuses(rules);
	if (timed && is_absent(presence, "duration", header))
		return fail_absent(traffic, timed, "calls' lengths", "duration");
	return !judged || !is_absent(presence, "status", header) || fail_absent(traffic, judged, "outcomes", "status");
}

bool presence_check_header(const struct presence *presence, const struct penstock_rules *rules, struct traffic *traffic)
{
	return check_rules(presence, rules, traffic, &traffic->csv);
}

bool presence_check(const struct presence *presence, const struct penstock_rules *rules, struct traffic *traffic)
{
	return check_rules(presence, rules, traffic, NULL);
}

/* Then its absence is either harmless, or is told by the absence of what is worked out from it. */
static bool is_source(const struct fields *fields, size_t field)
{
	for (size_t other = 0; other < fields->attribute_count; other++) {
		const char *source = penstock_attribute_source(fields->names[other].bytes);
		if (source && fields_find(fields, penstock_text(source)) == field)
			return true;
	}
	return false;
}

void presence_report(const struct presence *presence, const char *file_name)
{
	for (const struct unseen *unseen = presence->unseen; unseen < presence->unseen + presence->unseen_count;
	     unseen++)
		if (!is_source(presence->fields, unseen->field))
			complain("%s: note: the rules read `%s`, which no request has", file_name,
			         presence->fields->names[unseen->field].bytes);
}
