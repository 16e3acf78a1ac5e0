/* The attributes that a rule set reads, by number. */
#pragma once

#include "rules/yaml/document.h"
#include "util/map.h"

#define NO_ATTRIBUTE MAP_NONE

enum attribute_kind {
	ATTRIBUTE_PLAIN,
	ATTRIBUTE_IP,
	ATTRIBUTE_METHOD,
	ATTRIBUTE_HOST,
	ATTRIBUTE_PATH,
	ATTRIBUTE_COOKIE_HEADER,
	ATTRIBUTE_QUERY,
	ATTRIBUTE_COOKIE,
	ATTRIBUTE_PARAM,
	ATTRIBUTE_BODY,
	ATTRIBUTE_JWT,
};

enum attribute_kind ps_attribute_kind(struct penstock_text name);
bool ps_attribute_is_http(struct penstock_text name);

/* A zeroed table is empty. */
struct attribute_table {
	struct penstock_text *names; /* as first written */
	enum attribute_kind *kinds;
	const struct yaml_node **places; /* where each was first written */
	size_t count;
	struct map numbers;
	struct map query_numbers, cookie_numbers, param_numbers; /* by what follows the dot */
};

/* Number the attribute, and the one that it is worked out from. `place` is blamed for a bad name.
 * Returns: the number, or NO_ATTRIBUTE with *error set. */
uint32_t ps_attribute_add(struct attribute_table *table, struct arena *arena, const char *name,
                          const struct yaml_node *place, struct penstock_error *error);

/* Refuse a name that is one slip away from an HTTP attribute's: in a gateway it would silently never match. */
bool ps_attributes_check_spelling(const struct attribute_table *table, struct penstock_error *error);
