/* An nginx configuration as servers and locations, each with the limits that it has or inherits. */
#pragma once

#include "cli/import/nginx_config.h"

/* A limit_req or limit_conn directive, with the related settings that are in force where it applies. */
struct nginx_limit {
	const struct nginx_directive *directive;
	const char *status; /* NULL if it is not set */
	bool is_dry_run;
	const char *identity; /* equal for limits that count and refuse in the same way */
};

enum location_kind {
	LOCATION_SERVER, /* the requests that no location matches */
	LOCATION_PREFIX,
	LOCATION_REGEX,
	LOCATION_FIRM_PREFIX, /* ^~ */
	LOCATION_EXACT,
};

struct nginx_location {
	enum location_kind kind;
	size_t rank; /* among its kind, the highest wins */
	GPtrArray *paths;
	GPtrArray *limits;
};

struct nginx_site {
	struct file_position position;
	GPtrArray *hosts;
	bool is_default;
	GPtrArray *locations;
};

struct nginx_sites {
	GPtrArray *all;
	GHashTable *zones; /* their directives, by name */
};

struct nginx_sites nginx_sites_find(struct draft *draft, const GPtrArray *directives);

/* Whether nginx picks the first location for a request that matches both. */
bool location_beats(const struct nginx_location *first, const struct nginx_location *second);

/* Returns: what follows `prefix` in the argument that starts with it, or NULL. */
const char *directive_option(const struct nginx_directive *directive, const char *prefix);
