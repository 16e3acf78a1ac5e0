/* An nginx configuration as servers and locations, each with the limits that it has or inherits. */
#pragma once

#include "cli/import/nginx_config.h"

/* A limit_req or a limit_conn, with the settings in force beside it. */
struct nginx_limit {
	const struct nginx_directive *directive;
	const char *status; /* NULL if it is not set */
	bool is_dry_run;
	const char *identity; /* equal for uses that count and refuse alike */
};

enum location_kind {
	LOCATION_SERVER, /* what no location takes */
	LOCATION_PREFIX,
	LOCATION_REGEX,
	LOCATION_FIRM_PREFIX, /* ^~ */
	LOCATION_EXACT,
};

struct nginx_location {
	enum location_kind kind;
	size_t rank; /* among its kind, the highest wins */
	GPtrArray *paths;
	GPtrArray *uses;
};

struct nginx_site {
	struct file_position position;
	GPtrArray *hosts;
	bool is_default;
	GPtrArray *locations;
};

struct nginx_sites {
	GPtrArray *all;
	GHashTable *zones; /* their directives, by name; the caller frees it */
};

struct nginx_sites nginx_sites_find(struct draft *draft, const GPtrArray *directives);

/* Whether a request that fits both goes to the first. */
bool location_beats(const struct nginx_location *first, const struct nginx_location *second);

/* Returns: what follows `prefix` in the argument that starts with it, or NULL. */
const char *directive_option(const struct nginx_directive *directive, const char *prefix);
