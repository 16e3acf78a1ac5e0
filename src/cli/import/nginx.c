/* Imports nginx's limit_req and limit_conn. All the uses of a zone share its state, so they become one rule where
 * possible. */
#include "cli/import/importers.h"
#include "cli/import/nginx_sites.h"
#include "cli/import/pattern.h"
#include "penstock/limit.h"
#include "util/macros.h"

#define VARIABLE "\\$\\{?(\\w+)"

/* A rule to be written: one limit, on some paths of some sites. */
struct planned_rule {
	const struct nginx_limit *limit;
	GPtrArray *paths, *excepted_paths;
	GPtrArray *sites;
};

struct nginx_importer {
	struct draft *draft;
	struct nginx_sites sites;
	GPtrArray *plans;
	GHashTable *by_identity;
	GHashTable *used_zones;
};

static bool is_connection_limit(const struct nginx_limit *limit)
{
	return directive_is(limit->directive, "limit_conn");
}

static const char *zone_name(const struct nginx_limit *limit)
{
	const char *name = is_connection_limit(limit) ? directive_word(limit->directive, 1)
	                                              : directive_option(limit->directive, "zone=");
	return name ? name : "";
}

static const struct nginx_directive *zone_of(const struct nginx_importer *importer, const struct nginx_limit *limit)
{
	return g_hash_table_lookup(importer->sites.zones, zone_name(limit));
}

static const struct nginx_limit *find_limit(const struct nginx_location *location, const char *identity)
{
	for (guint i = 0; i < location->limits->len; i++)
		if (g_str_equal(((struct nginx_limit *)location->limits->pdata[i])->identity, identity))
			return location->limits->pdata[i];
	return NULL;
}

/* Whether `location` gets some of the requests that match one of the others. */
static bool takes_from_any(const struct nginx_location *location, const GPtrArray *others)
{
	for (guint i = 0; i < others->len; i++) {
		const struct nginx_location *other = others->pdata[i];
		if (location_beats(location, other) && paths_may_overlap(location->paths, other->paths))
			return true;
	}
	return false;
}

static void add_plan(struct nginx_importer *importer, struct nginx_site *site, const struct nginx_limit *limit,
                     GPtrArray *members)
{
	struct draft *draft = importer->draft;
	GPtrArray *paths = draft_list(draft), *excepted = draft_list(draft);
	for (guint i = 0; i < site->locations->len; i++) {
		struct nginx_location *location = site->locations->pdata[i];
		if (g_ptr_array_find(members, location, NULL))
			g_ptr_array_extend(paths, location->paths, NULL, NULL);
		else if (takes_from_any(location, members))
			g_ptr_array_extend(excepted, location->paths, NULL, NULL);
	}
	if (!paths->len || g_ptr_array_find_with_equal_func(excepted, "/*", g_str_equal, NULL))
		return;
	if (g_ptr_array_find_with_equal_func(paths, "/*", g_str_equal, NULL))
		g_ptr_array_set_size(paths, 0);
	const struct nginx_directive *zone = zone_of(importer, limit);
	const bool is_per_site = zone && strstr(directive_word(zone, 1), "server_name");
	const char *identity = draft_text(draft, "%s %s %s %p", limit->identity, draft_quoted_list(draft, paths),
	                                  draft_quoted_list(draft, excepted), is_per_site ? (void *)site : NULL);
	struct planned_rule *plan = g_hash_table_lookup(importer->by_identity, identity);
	if (!plan) {
		plan = draft_keep(draft, g_new(struct planned_rule, 1));
		*plan = (struct planned_rule){ limit, paths, excepted, draft_list(draft) };
		g_hash_table_insert(importer->by_identity, (void *)identity, plan);
		g_ptr_array_add(importer->plans, plan);
	}
	g_ptr_array_add(plan->sites, site);
}

/* The locations that have this limit share one rule, with an `unless` for the other locations that take precedence over
 * them. A location that lies inside such an exception needs a rule of its own. */
static void plan_rules(struct nginx_importer *importer, struct nginx_site *site, const struct nginx_limit *limit)
{
	struct draft *draft = importer->draft;
	GPtrArray *members = draft_list(draft), *exceptions = draft_list(draft), *together = draft_list(draft);
	for (guint i = 0; i < site->locations->len; i++)
		if (find_limit(site->locations->pdata[i], limit->identity))
			g_ptr_array_add(members, site->locations->pdata[i]);
	for (guint i = 0; i < site->locations->len; i++)
		if (!find_limit(site->locations->pdata[i], limit->identity) &&
		    takes_from_any(site->locations->pdata[i], members))
			g_ptr_array_add(exceptions, site->locations->pdata[i]);
	for (guint i = 0; i < members->len; i++) {
		GPtrArray *group = takes_from_any(members->pdata[i], exceptions) ? draft_list(draft) : together;
		g_ptr_array_add(group, members->pdata[i]);
		if (group != together)
			add_plan(importer, site, find_limit(members->pdata[i], limit->identity), group);
	}
	add_plan(importer, site, limit, together);
}

static void plan_site(struct nginx_importer *importer, struct nginx_site *site)
{
	GHashTable *seen = draft_table(importer->draft);
	for (guint i = 0; i < site->locations->len; i++) {
		const GPtrArray *limits = ((struct nginx_location *)site->locations->pdata[i])->limits;
		for (guint j = 0; j < limits->len; j++) {
			const struct nginx_limit *limit = limits->pdata[j];
			if (g_hash_table_add(seen, (void *)limit->identity))
				plan_rules(importer, site, limit);
		}
	}
}

/* Returns: the attribute for an nginx variable; "" if the variable is constant within a rule; NULL if there is no
 * equivalent. */
static const char *attribute_of(struct draft *draft, const char *variable)
{
	static const char *const names[][2] = {
		{ "binary_remote_addr", "ip" },
		{ "remote_addr", "ip" },
		{ "host", "host" },
		{ "http_host", "host" },
		{ "uri", "path" },
		{ "document_uri", "path" },
		{ "request_uri", "path" },
		{ "request_method", "method" },
		{ "server_name", "" },
	};
	for (size_t i = 0; i < LENGTH_OF(names); i++)
		if (!g_ascii_strcasecmp(variable, names[i][0]))
			return names[i][1];
	if (g_str_has_prefix(variable, "http_"))
		return g_strdelimit(draft_text(draft, "header.%s", variable + strlen("http_")), "_", '-');
	if (g_str_has_prefix(variable, "arg_"))
		return draft_text(draft, "query.%s", variable + strlen("arg_"));
	return g_str_has_prefix(variable, "cookie_") ? draft_text(draft, "cookie.%s", variable + strlen("cookie_"))
	                                             : NULL;
}

/* Returns: the key's attributes, or NULL if the limit cannot be imported. */
static GPtrArray *read_key(struct draft *draft, const struct nginx_limit *limit, const struct nginx_directive *zone)
{
	g_auto(GStrv) pieces = g_regex_split_simple(VARIABLE, directive_word(zone, 1), G_REGEX_RAW, 0);
	GPtrArray *key = draft_list(draft);
	for (guint i = 1; i < g_strv_length(pieces); i += 2) {
		const char *attribute = attribute_of(draft, pieces[i]);
		if (!attribute) {
			draft_omit(
			        draft, limit->directive->position,
			        "zone %s: its key has $%s, which is no attribute; what `map` and `geo` do is written "
			        "with `match`, `unless` and `tiers`",
			        zone_name(limit), pieces[i]);
			return NULL;
		}
		if (*attribute)
			g_ptr_array_add(key, (void *)attribute);
	}
	return key;
}

static void write_key(struct draft *draft, GPtrArray *key)
{
	if (!key->len)
		return;
	rule_line(draft, "key: [%s]", draft_join(draft, key, ", "));
	if (key->len == 1 && strchr(key->pdata[0], '.'))
		rule_line(draft, "missing_key: skip  # as in nginx, a request without it is not limited");
	else if (strchr(draft_join(draft, key, ""), '.'))
		rule_differs(draft, "requests that lack a part of the key share one limit");
	if (g_ptr_array_find_with_equal_func(key, "ip", g_str_equal, NULL))
		rule_differs(draft, "IPv6 clients count by their /64, not by address; `ipv6_prefix` changes that");
	if (g_ptr_array_find_with_equal_func(key, "path", g_str_equal, NULL))
		rule_differs(draft, "as a key, a path has no query and no letter case");
}

static void add_clause(struct draft *draft, GPtrArray *clauses, const char *attribute, const GPtrArray *patterns)
{
	if (patterns->len)
		g_ptr_array_add(clauses, draft_text(draft, "%s: %s", attribute, draft_quoted_list(draft, patterns)));
}

/* The default server takes the hosts that no other server names. */
static void write_match(const struct nginx_importer *importer, const struct planned_rule *plan)
{
	struct draft *draft = importer->draft;
	GPtrArray *hosts = draft_list(draft), *other_hosts = draft_list(draft);
	GPtrArray *conditions = draft_list(draft), *exceptions = draft_list(draft);
	bool has_default = false;
	for (guint i = 0; i < importer->sites.all->len; i++) {
		struct nginx_site *site = importer->sites.all->pdata[i];
		const bool is_reached = g_ptr_array_find(plan->sites, site, NULL);
		has_default |= is_reached && site->is_default;
		g_ptr_array_extend(is_reached ? hosts : other_hosts, site->hosts, NULL, NULL);
	}
	for (guint i = other_hosts->len; !has_default && i--;) {
		bool is_inside = false; /* as api.example.com is in *.example.com */
		for (guint j = 0; j < hosts->len; j++)
			is_inside |= g_pattern_match_simple(hosts->pdata[j], other_hosts->pdata[i]);
		if (!is_inside)
			g_ptr_array_remove_index(other_hosts, i);
	}
	if (!has_default)
		add_clause(draft, conditions, "host", hosts);
	add_clause(draft, conditions, "path", plan->paths);
	add_clause(draft, exceptions, "host", other_hosts);
	add_clause(draft, exceptions, "path", plan->excepted_paths);
	if (conditions->len)
		rule_line(draft, "match: {%s}", draft_join(draft, conditions, ", "));
	rule_unless(draft, exceptions);
	if (plan->paths->len || plan->excepted_paths->len)
		rule_differs(draft,
		             "paths match as the client sent them, before any `rewrite`, and whatever their letter "
		             "case or trailing slash");
}

static uint64_t number_of(struct draft *draft, const struct nginx_directive *directive, const char *text,
                          const char *what)
{
	guint64 number = 0;
	if (text && !g_ascii_string_to_unsigned(text, 10, 0, UINT32_MAX, &number, NULL))
		draft_fail(draft, directive->position, "%s is \"%.40s\", which is not a whole number", what, text);
	return number;
}

/* nginx admits one request, and `burst` more beyond the rate. */
static void write_rate(struct draft *draft, const struct nginx_directive *limit, const struct nginx_directive *zone)
{
	const char *rate = directive_option(zone, "rate=");
	rate = rate ? rate : "1r/s";
	const bool is_per_minute = g_str_has_suffix(rate, "r/m");
	const int digits = (int)strlen(rate) - (is_per_minute || g_str_has_suffix(rate, "r/s") ? 3 : 0);
	const uint64_t count = number_of(draft, zone, draft_text(draft, "%.*s", digits, rate), "the rate");
	const int64_t period_ns = is_per_minute ? PENSTOCK_MINUTE : PENSTOCK_SECOND;
	const uint64_t burst = number_of(draft, limit, directive_option(limit, "burst="), "burst");
	const uint64_t delay = number_of(draft, limit, directive_option(limit, "delay="), "delay");
	const uint64_t at_once = directive_option(limit, "nodelay") ? burst : MIN(delay, burst);
	const bool is_paced = burst && !at_once;
	rule_line(draft, "algorithm: %s-bucket", is_paced ? "leaky" : "token");
	rule_line(draft, "rate: %s", draft_rate(draft, (double)count, period_ns));
	rule_line(draft, "capacity: %" G_GUINT64_FORMAT, (is_paced ? burst : at_once) + 1);
	if (is_paced || at_once == burst || !count)
		return;
	const uint64_t wait_ms = ((burst - at_once) * (uint64_t)(period_ns / PENSTOCK_MILLISECOND) + count - 1) / count;
	rule_line(draft, "max_wait: %" G_GUINT64_FORMAT "ms", wait_ms);
}

static void write_rule(struct nginx_importer *importer, const struct planned_rule *plan)
{
	struct draft *draft = importer->draft;
	const struct nginx_limit *limit = plan->limit;
	const struct nginx_directive *zone = zone_of(importer, limit);
	if (!zone)
		draft_fail(draft, limit->directive->position, "no zone is named \"%s\"; add the file that defines it",
		           zone_name(limit));
	GPtrArray *key = zone ? read_key(draft, limit, zone) : NULL;
	const bool is_first_use = g_hash_table_add(importer->used_zones, (void *)zone_name(limit));
	if (!key)
		return;
	rule_begin(draft, limit->directive->position, zone_name(limit),
	           draft_join(draft, limit->directive->words, " "));
	write_match(importer, plan);
	write_key(draft, key);
	if (is_connection_limit(limit)) {
		rule_line(draft, "concurrency: %" G_GUINT64_FORMAT,
		          number_of(draft, limit->directive, directive_word(limit->directive, 2), "the limit"));
		rule_differs(draft, "a concurrency limit needs the gateway: forward auth refuses what it covers");
	} else {
		write_rate(draft, limit->directive, zone);
	}
	if (limit->is_dry_run)
		rule_line(draft, "mode: shadow");
	if (!limit->status)
		rule_differs(draft, "a client over its limit gets 429, where nginx's default is 503");
	else if (strcmp(limit->status, "429") != 0)
		rule_line(draft, "on_refuse: {status: %u}",
		          (unsigned)number_of(draft, limit->directive, limit->status, "the status"));
	if (!is_first_use && !strstr(directive_word(zone, 1), "server_name"))
		rule_differs(draft, "zone %s needs more than one rule, and each counts by itself", zone_name(limit));
	rule_end(draft);
}

void import_nginx(struct draft *draft, char *const *paths)
{
	const struct nginx_sites sites = nginx_sites_find(draft, nginx_config_read(draft, paths));
	struct nginx_importer importer = { draft, sites, draft_list(draft), draft_table(draft), draft_table(draft) };
	for (guint i = 0; i < sites.all->len; i++)
		plan_site(&importer, sites.all->pdata[i]);
	for (guint i = 0; i < importer.plans->len; i++)
		write_rule(&importer, importer.plans->pdata[i]);

	g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(sites.zones), (GCompareFunc)g_strcmp0);
	for (const GList *name = names; name; name = name->next) {
		const struct nginx_directive *zone = g_hash_table_lookup(sites.zones, name->data);
		if (!g_hash_table_contains(importer.used_zones, name->data))
			draft_omit(draft, zone->position, "zone %s: no imported limit uses it", (char *)name->data);
	}
	g_string_append(draft->sections, DRAFT_GATEWAY_HINT);
}
