/* The attributes that a matcher reads. Each gets a number, and a kind that says how its values are normalised. */
#pragma once

#include "rules/yaml/document.h"
#include "util/map.h"

#define NO_ATTRIBUTE MAP_NONE
#define VISITOR_PREFIX "visitor." /* the engine derives these from a waiting room's passes */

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
	bool is_gateway_only; /* refuse a name that is one typo away from an HTTP attribute: it would never match */
	struct penstock_text *names; /* as first written */
	enum attribute_kind *kinds;
	size_t count;
	struct map numbers;
	struct map query_numbers, cookie_numbers, param_numbers; /* by what follows the dot */
};

/* Give a number to the attribute, and to the one that it is derived from, such as `path` for query.NAME. An error
 * points at `place`. */
bool ps_attribute_add(struct attribute_table *table, struct arena *arena, const char *name,
                      const struct yaml_node *place, uint32_t *number, struct penstock_error *error);
