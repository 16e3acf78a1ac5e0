#include "cli/replay/missing_fields.h"

/* Returns: the field that an attribute can be derived from, or FIELD_UNUSED. */
static size_t source_of(const struct traffic_fields *fields, size_t field)
{
	const char *source = penstock_attribute_source(fields->names[field].bytes);
	return source ? fields_find(fields, penstock_text(source)) : FIELD_UNUSED;
}

bool missing_fields_init(struct missing_fields *missing, const struct traffic_fields *fields, struct arena *arena)
{
	*missing = (struct missing_fields){ fields, 0, ps_arena_zeroed(arena, fields->count, sizeof *missing->unseen) };
	for (size_t field = 0; missing->unseen && field < fields->count; field++)
		if (field < fields->attribute_count || (field == fields->duration && fields->needs_duration) ||
		    (field == fields->status && fields->needs_status))
			missing->unseen[missing->unseen_count++] =
			        (struct missing_field){ field, source_of(fields, field) };
	return missing->unseen;
}

/* Whether the request target or Cookie header could provide the attribute `name`. In doubt, as with a name that is
 * percent-encoded, the answer is yes. */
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

static bool occurs(const struct missing_fields *missing, struct missing_field wanted,
                   const struct traffic_record *record)
{
	for (const struct field_value *value = record->values; value < record->values + record->count; value++) {
		if (value->field == wanted.field && value->text.length)
			return true;
		if (value->field == wanted.source && may_yield(value->text, missing->fields->names[wanted.field]))
			return true;
	}
	return false;
}

void missing_fields_note(struct missing_fields *missing, const struct traffic_record *record)
{
	for (size_t i = missing->unseen_count; i--;)
		if (occurs(missing, missing->unseen[i], record))
			missing->unseen[i] = missing->unseen[--missing->unseen_count];
}

static bool has_column(const struct csv *header, struct missing_field wanted)
{
	for (size_t i = 0; i < header->column_count; i++)
		if (header->fields[i] != FIELD_UNUSED &&
		    (header->fields[i] == wanted.field || header->fields[i] == wanted.source))
			return true;
	return false;
}

/* header: if given, one of its columns counts as an occurrence. */
static bool is_absent(const struct missing_fields *missing, const char *name, const struct csv *header)
{
	const size_t field = fields_find(missing->fields, penstock_text(name));
	for (size_t i = 0; i < missing->unseen_count; i++)
		if (missing->unseen[i].field == field)
			return !header || !has_column(header, missing->unseen[i]);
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

bool missing_fields_check(const struct missing_fields *missing, const struct penstock_rules *rules,
                          struct traffic *traffic, const struct csv *header)
{
	if (traffic->format == TRAFFIC_DECISION_LOG) /* it has only some of the requests, so a rule may see none */
		return true;
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		const struct penstock_rule *rule = penstock_rules_at(rules, i);
		for (size_t k = 0; k < rule->key_count; k++)
			if (is_absent(missing, rule->key[k], header))
				return fail_absent(traffic, rule, "key", rule->key[k]);
		if (rule->cost && is_absent(missing, rule->cost, header))
			return fail_absent(traffic, rule, "cost", rule->cost);
	}
	const struct traffic_fields *fields = missing->fields;
	if (fields->needs_duration && is_absent(missing, "duration", header))
		return fail_absent(traffic, fields->needs_duration, "calls' lengths", "duration");
	if (fields->needs_status && is_absent(missing, "status", header))
		return fail_absent(traffic, fields->needs_status, "outcomes", "status");
	return true;
}

/* Whether other attributes are derived from this field. If so, its absence is harmless or is reported through
 * theirs. */
static bool is_source(const struct traffic_fields *fields, size_t field)
{
	for (size_t other = 0; other < fields->attribute_count; other++)
		if (source_of(fields, other) == field)
			return true;
	return false;
}

void missing_fields_report(const struct missing_fields *missing, const struct traffic *traffic)
{
	const struct traffic_fields *fields = missing->fields;
	/* A decision log gives outcomes on lines of their own. */
	const size_t end = traffic->format == TRAFFIC_DECISION_LOG ? fields->attribute_count : fields->count;
	for (size_t i = 0; i < missing->unseen_count; i++)
		if (missing->unseen[i].field < end && !is_source(fields, missing->unseen[i].field))
			print_error("%s: note: the rules read `%s`, which no request has", traffic->name,
			            fields->names[missing->unseen[i].field].bytes);
}
