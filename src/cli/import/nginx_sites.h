/* An nginx configuration as servers and locations, each with the limits that it has or inherits. */
#pragma once

#include "cli/import/nginx_config.h"

/* A limit_req or a limit_conn, with the settings in force beside it. */
struct use {
	const struct directive *directive;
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

struct location {
	enum location_kind kind;
	size_t rank; /* among its kind, the highest wins */
	GPtrArray *paths;
	GPtrArray *uses;
};

struct site {
	struct place place;
	GPtrArray *hosts;
	bool is_default;
	GPtrArray *locations;
};

struct sites {
	GPtrArray *all;
	GHashTable *zones; /* their directives, by name; the caller frees it */
};

struct sites nginx_sites_find(struct draft *draft, const GPtrArray *directives);

/* Whether a request that fits both goes to the first. */
bool location_beats(const struct location *first, const struct location *second);

/* Returns: what follows `prefix` in the argument that starts with it, or NULL. */
const char *directive_option(const struct directive *directive, const char *prefix);
