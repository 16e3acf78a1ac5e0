#include "cli/import/nginx_sites.h"

#include "cli/import/pattern.h"
#include "util/macros.h"

/* The settings in force in a block: limits[0] for limit_req, limits[1] for limit_conn. */
struct nginx_scope {
	struct {
		GPtrArray *directives;
		const char *status;
		bool is_dry_run;
	} limits[2];
	const char *prefix; /* of the location around it */
};

struct site_finder {
	struct draft *draft;
	struct nginx_sites sites;
	GHashTable *taken_hosts;
	size_t regex_rank;
};

const char *directive_option(const struct nginx_directive *directive, const char *prefix)
{
	for (guint i = 1; i < directive->words->len; i++) {
		const char *word = directive->words->pdata[i];
		if (g_str_has_prefix(word, prefix))
			return word + strlen(prefix);
	}
	return NULL;
}

bool location_beats(const struct nginx_location *first, const struct nginx_location *second)
{
	const bool are_prefixes = (first->kind == LOCATION_PREFIX || first->kind == LOCATION_FIRM_PREFIX) &&
	                          (second->kind == LOCATION_PREFIX || second->kind == LOCATION_FIRM_PREFIX);
	return are_prefixes || first->kind == second->kind ? first->rank > second->rank : first->kind > second->kind;
}

static GPtrArray *find_all(struct draft *draft, const GPtrArray *block, const char *name)
{
	GPtrArray *found = draft_list(draft);
	for (guint i = 0; block && i < block->len; i++)
		if (directive_is(block->pdata[i], name))
			g_ptr_array_add(found, block->pdata[i]);
	return found;
}

static const char *value_in(struct draft *draft, const GPtrArray *block, const char *name, const char *otherwise)
{
	const GPtrArray *found = find_all(draft, block, name);
	return found->len ? directive_word(found->pdata[0], 1) : otherwise;
}

/* A block inherits limits only if it has none of its own. */
static struct nginx_scope inner_scope(struct draft *draft, struct nginx_scope scope, const GPtrArray *block)
{
	for (size_t i = 0; i < LENGTH_OF(scope.limits); i++) {
		const char *name = i ? "limit_conn" : "limit_req";
		GPtrArray *own = find_all(draft, block, name);
		const char *dry_run = value_in(draft, block, draft_text(draft, "%s_dry_run", name), NULL);
		if (own->len || !scope.limits[i].directives)
			scope.limits[i].directives = own;
		if (dry_run)
			scope.limits[i].is_dry_run = !g_ascii_strcasecmp(dry_run, "on");
		scope.limits[i].status =
		        value_in(draft, block, draft_text(draft, "%s_status", name), scope.limits[i].status);
	}
	return scope;
}

static GPtrArray *limits_in(struct draft *draft, const struct nginx_scope *scope)
{
	GPtrArray *limits = draft_list(draft);
	for (size_t i = 0; i < LENGTH_OF(scope->limits); i++)
		for (guint j = 0; j < scope->limits[i].directives->len; j++) {
			struct nginx_limit *limit = draft_keep(draft, g_new(struct nginx_limit, 1));
			*limit = (struct nginx_limit){ scope->limits[i].directives->pdata[j], scope->limits[i].status,
				                       scope->limits[i].is_dry_run, NULL };
			limit->identity = draft_text(draft, "%s %s %d", draft_join(draft, limit->directive->words, " "),
			                             limit->status ? limit->status : "", limit->is_dry_run);
			g_ptr_array_add(limits, limit);
		}
	return limits;
}

static void omit_limits(struct draft *draft, const GPtrArray *block, const char *reason)
{
	for (guint i = 0; block && i < block->len; i++) {
		const struct nginx_directive *directive = block->pdata[i];
		if (directive_is(directive, "limit_req") || directive_is(directive, "limit_conn"))
			draft_omit(draft, directive->position, "%s: %s", draft_join(draft, directive->words, " "),
			           reason);
		omit_limits(draft, directive->block, reason);
	}
}

static GPtrArray *regex_paths(struct draft *draft, const char *regex, const char *outer_prefix)
{
	GPtrArray *paths = patterns_of_regex(draft, regex, false);
	for (guint i = 0; paths && i < paths->len; i++)
		if (*(char *)paths->pdata[i] == '*' && strlen(outer_prefix) > 1)
			paths->pdata[i] = draft_text(draft, "%s%s", outer_prefix, (char *)paths->pdata[i]);
	return paths;
}

/* Leaves `paths` NULL if there is no equivalent. */
static void read_location(struct site_finder *finder, const struct nginx_directive *directive,
                          struct nginx_scope *scope, struct nginx_location *location)
{
	struct draft *draft = finder->draft;
	const char *both = draft_text(draft, "%s%s", directive_word(directive, 1), directive_word(directive, 2));
	const char *path = directive->words->len > 2 ? directive_word(directive, 2) : both + strspn(both, "=^~*");
	if (*both == '~') {
		*location = (struct nginx_location){ LOCATION_REGEX, finder->regex_rank--,
			                             regex_paths(draft, path, scope->prefix), NULL };
	} else if (*path == '/') {
		const enum location_kind kind = *both == '='   ? LOCATION_EXACT
		                                : *both == '^' ? LOCATION_FIRM_PREFIX
		                                               : LOCATION_PREFIX;
		*location = (struct nginx_location){ kind, strlen(path), draft_list(draft), NULL };
		g_ptr_array_add(location->paths, draft_text(draft, "%s%s", path, kind == LOCATION_EXACT ? "" : "*"));
		scope->prefix = path;
	}
}

static void add_locations(struct site_finder *finder, struct nginx_site *site, const GPtrArray *block,
                          const struct nginx_scope *outer)
{
	struct draft *draft = finder->draft;
	const GPtrArray *directives = find_all(draft, block, "location");
	for (guint i = 0; i < directives->len; i++) {
		const struct nginx_directive *directive = directives->pdata[i];
		struct nginx_scope scope = inner_scope(draft, *outer, directive->block);
		struct nginx_location *location = draft_keep(draft, g_new0(struct nginx_location, 1));
		read_location(finder, directive, &scope, location);
		if (!location->paths) {
			omit_limits(draft, directive->block, "its location cannot be written as paths with * alone");
			if (location->kind == LOCATION_REGEX)
				draft_differs(
				        draft, directive->position,
				        "this regular expression cannot be written with * alone, so its requests get "
				        "the limits of the location that fits next best");
			continue;
		}
		add_locations(finder, site, directive->block, &scope); /* nested expressions are tried first */
		location->rank = location->kind == LOCATION_REGEX ? finder->regex_rank-- : location->rank;
		location->limits = limits_in(draft, &scope);
		g_ptr_array_add(site->locations, location);
	}
}

/* Returns: false if one of the names has no equivalent. */
static bool add_hosts(struct site_finder *finder, struct nginx_site *site, const struct nginx_directive *names)
{
	struct draft *draft = finder->draft;
	for (guint i = 1; i < names->words->len; i++) {
		const char *name = directive_word(names, i);
		GPtrArray *hosts = *name == '~' ? patterns_of_regex(draft, name + 1, false) : draft_list(draft);
		if (!hosts)
			return false;
		if (*name == '.')
			g_ptr_array_add(hosts, draft_text(draft, "*%s", name++));
		if (*name && *name != '~' && strcmp(name, "_") != 0)
			g_ptr_array_add(hosts, (void *)name);
		for (guint j = 0; j < hosts->len; j++)
			if (g_hash_table_add(finder->taken_hosts, hosts->pdata[j]))
				g_ptr_array_add(site->hosts, hosts->pdata[j]);
	}
	return true;
}

static bool is_marked_default(struct draft *draft, const GPtrArray *block)
{
	const GPtrArray *listens = find_all(draft, block, "listen");
	for (guint i = 0; i < listens->len; i++)
		if (directive_option(listens->pdata[i], "default"))
			return true;
	return false;
}

static void add_site(struct site_finder *finder, struct file_position position, const GPtrArray *block,
                     const struct nginx_scope *outer, bool is_default)
{
	struct draft *draft = finder->draft;
	struct nginx_site *site = draft_keep(draft, g_new(struct nginx_site, 1));
	*site = (struct nginx_site){ position, draft_list(draft), is_default, draft_list(draft) };
	const GPtrArray *names = find_all(draft, block, "server_name");
	bool has_equivalent = true;
	for (guint i = 0; i < names->len; i++)
		has_equivalent &= add_hosts(finder, site, names->pdata[i]);
	if (!has_equivalent)
		draft_differs(draft, position, "a server_name cannot be written with * alone, and is left out");
	if (!site->hosts->len && !is_default) {
		omit_limits(draft, block, "its server has no name of its own, and rules do not see ports");
		return;
	}
	const struct nginx_scope scope = inner_scope(draft, *outer, block);
	struct nginx_location *rest = draft_keep(draft, g_new(struct nginx_location, 1));
	*rest = (struct nginx_location){ LOCATION_SERVER, 0, draft_list(draft), limits_in(draft, &scope) };
	g_ptr_array_add(rest->paths, "/*");
	g_ptr_array_add(site->locations, rest);
	add_locations(finder, site, block, &scope);
	g_ptr_array_add(finder->sites.all, site);
}

/* A server that only redirects answers before any limit is checked. */
static void add_sites(struct site_finder *finder, const GPtrArray *http, struct file_position position)
{
	struct draft *draft = finder->draft;
	const struct nginx_scope scope = inner_scope(draft, (struct nginx_scope){ .prefix = "" }, http);
	GPtrArray *servers = find_all(draft, http, "server");
	const struct nginx_directive *fallback = NULL;
	for (guint i = servers->len; i--;) {
		const struct nginx_directive *server = servers->pdata[i];
		if (find_all(draft, server->block, "return")->len) {
			omit_limits(draft, server->block, "its server's `return` comes first, so nginx ignores it too");
			g_ptr_array_remove_index(servers, i);
		} else if (!fallback || is_marked_default(draft, server->block) ||
		           !is_marked_default(draft, fallback->block)) {
			fallback = server;
		}
	}
	for (guint i = 0; i < servers->len; i++) {
		const struct nginx_directive *server = servers->pdata[i];
		add_site(finder, server->position, server->block, &scope, server == fallback);
	}
	if (!servers->len || find_all(draft, http, "location")->len)
		add_site(finder, position, http, &scope, !servers->len);
}

static void scan_directives(struct site_finder *finder, const GPtrArray *block)
{
	for (guint i = 0; block && i < block->len; i++) {
		struct nginx_directive *directive = block->pdata[i];
		const char *zone = directive_option(directive, "zone=");
		if (directive_is(directive, "stream")) {
			omit_limits(finder->draft, directive->block, "Penstock does not proxy plain TCP");
			continue;
		}
		if (zone && g_str_has_suffix(directive_word(directive, 0), "_zone"))
			g_hash_table_insert(finder->sites.zones,
			                    draft_text(finder->draft, "%.*s", (int)strcspn(zone, ":"), zone),
			                    directive);
		if (directive_is(directive, "limit_rate"))
			draft_omit(finder->draft, directive->position,
			           "limit_rate: Penstock does not slow down a response");
		if (directive_is(directive, "set_real_ip_from"))
			draft_omit(finder->draft, directive->position,
			           "set_real_ip_from: list it under `trusted_proxies`");
		scan_directives(finder, directive->block);
	}
}

struct nginx_sites nginx_sites_find(struct draft *draft, const GPtrArray *directives)
{
	struct site_finder finder = { draft, { draft_list(draft), draft_table(draft) }, draft_table(draft), SIZE_MAX };
	scan_directives(&finder, directives);
	/* A file from conf.d has no `http` around it. */
	GPtrArray *http = draft_list(draft);
	for (guint i = 0; i < directives->len; i++) {
		struct nginx_directive *directive = directives->pdata[i];
		if (directive_is(directive, "http") && directive->block)
			g_ptr_array_extend(http, directive->block, NULL, NULL);
		else
			g_ptr_array_add(http, directive);
	}
	if (http->len)
		add_sites(&finder, http, ((struct nginx_directive *)http->pdata[0])->position);
	return finder.sites;
}
