#include "rules/match/attributes.h"

#include <stdio.h>

enum {
	NAME_LENGTH_MAX = 256
};

/* A name that ends in a dot is a prefix. */
static const struct attribute_family {
	const char *name;
	enum attribute_kind kind;
	const char *source;
} families[] = {
	{ "ip", ATTRIBUTE_IP, NULL },          { "method", ATTRIBUTE_METHOD, NULL },
	{ "host", ATTRIBUTE_HOST, NULL },      { "header.host", ATTRIBUTE_HOST, NULL },
	{ "path", ATTRIBUTE_PATH, NULL },      { "header.cookie", ATTRIBUTE_COOKIE_HEADER, NULL },
	{ "query.", ATTRIBUTE_QUERY, "path" }, { "cookie.", ATTRIBUTE_COOKIE, "header.cookie" },
	{ "param.", ATTRIBUTE_PARAM, "path" }, { "body.", ATTRIBUTE_BODY, NULL },
	{ "jwt.", ATTRIBUTE_JWT, NULL },       { NULL, ATTRIBUTE_PLAIN, NULL },
};

static const struct attribute_family *family_of(struct penstock_text name)
{
	const struct attribute_family *family = families;
	for (; family->name; family++)
		if (family->name[strlen(family->name) - 1] == '.' ? text_starts(name, family->name)
		                                                  : text_is(name, family->name))
			break;
	return family;
}

enum attribute_kind ps_attribute_kind(struct penstock_text name)
{
	return family_of(name)->kind;
}

const char *penstock_attribute_source(const char *name)
{
	return family_of(penstock_text(name))->source;
}

bool ps_attribute_is_http(struct penstock_text name)
{
	return ps_attribute_kind(name) != ATTRIBUTE_PLAIN || text_starts(name, "header.");
}

static bool check_spelling(struct penstock_text name, const struct yaml_node *place, struct penstock_error *error)
{
	const size_t dot = text_find(name, '.');
	char family[16];
	snprintf(family, sizeof(family), "%.*s", (int)dot, name.bytes);
	const char *const *known = dot < name.length ? NAMES("header", "query", "cookie", "param", "body", "jwt")
	                                             : NAMES("method", "host", "path");
	size_t edits;
	const char *nearest = ps_nearest_name(family, known, &edits);
	return edits != 1 || text_is(name, "cost") ||
	       ps_yaml_fail_name(place, error, "the gateway has no attribute `%s`; did you mean `%s%s`?", name.bytes,
	                         nearest, name.bytes + dot);
}

static const char *name_problem(struct penstock_text name)
{
	if (!name.length || name.length > NAME_LENGTH_MAX)
		return "an attribute's name must be from 1 to 256 bytes long";
	if (name.bytes[name.length - 1] == '.')
		return "an attribute needs a name after the dot, as in header.x-user-id";
	if (text_has(name, ',') || text_has(name, ';') || text_trim(name).length != name.length)
		return "an attribute's name cannot hold a comma, a semicolon or outer spaces; "
		       "write several as [first, second]";
	if (memmem(name.bytes, name.length, "\xef\xbc", 2) || memmem(name.bytes, name.length, "\xef\xbd", 2))
		return "an attribute's name cannot hold full-width letters or signs; type it in ASCII";
	return NULL;
}

static bool add_name(struct attribute_table *table, struct arena *arena, struct penstock_text name)
{
	const enum attribute_kind kind = ps_attribute_kind(name);
	const uint32_t number = (uint32_t)table->count;
	size_t kind_count = number;
	if (!(name.bytes = ps_arena_copy(arena, name)) || !ARENA_APPEND(arena, table->kinds, kind_count) ||
	    !ARENA_APPEND(arena, table->names, table->count))
		return false;
	table->names[number] = name;
	table->kinds[number] = kind;
	struct map *numbers = kind == ATTRIBUTE_QUERY    ? &table->query_numbers
	                      : kind == ATTRIBUTE_COOKIE ? &table->cookie_numbers
	                      : kind == ATTRIBUTE_PARAM  ? &table->param_numbers
	                                                 : NULL;
	if (!numbers)
		return true;
	numbers->any_case = true;
	text_cut(&name, '.');
	return ps_map_add(numbers, arena, name, number) != MAP_NONE;
}

bool ps_attribute_add(struct attribute_table *table, struct arena *arena, const char *name,
                      const struct yaml_node *place, uint32_t *number, struct penstock_error *error)
{
	const char *problem = name_problem(penstock_text(name)), *source = penstock_attribute_source(name);
	if (problem)
		return ps_yaml_fail_name(place, error, "%s", problem);
	if (table->is_gateway_only && !check_spelling(penstock_text(name), place, error))
		return false;
	if (source && !ps_attribute_add(table, arena, source, place, number, error))
		return false;
	table->numbers.any_case = true;
	*number = ps_map_add(&table->numbers, arena, penstock_text(name), (uint32_t)table->count);
	if (*number == MAP_NONE || (*number == table->count && !add_name(table, arena, penstock_text(name))))
		return ps_out_of_memory(error);
	return true;
}
