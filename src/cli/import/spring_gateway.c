/* Imports Spring Cloud Gateway's RequestRateLimiter filters, with the predicates of their routes. */
#include <string.h>

#include "cli/import/importers.h"
#include "cli/import/pattern.h"
#include "cli/import/spring_config.h"
#include "rules/yaml/document.h"
#include "util/macros.h"

/* A predicate is written as Name=a,b or as a name and its args, as a filter is. */
struct spring_predicate {
	const char *name;
	struct file_position position;
	const struct imported_setting *args; /* NULL in the short form */
	GPtrArray *values;
};

struct spring_route {
	const struct imported_setting *setting;
	const char *id;
	double order;
	GPtrArray *conditions;
	GPtrArray *paths;
	const char *unsupported; /* a predicate that has no equivalent */
};

struct spring_gateway {
	struct draft *draft;
	GPtrArray *routes;
	const struct imported_setting *default_filters, *key_settings, *limiter_defaults;
};

static void add_values(struct draft *draft, GPtrArray *values, const char *list)
{
	g_auto(GStrv) items = g_strsplit(list, ",", -1);
	for (char **item = items; *item; item++)
		if (*g_strstrip(*item))
			g_ptr_array_add(values, draft_text(draft, "%s", *item));
}

static void add_arguments(GPtrArray *values, const struct imported_setting *args)
{
	if (args && args->value)
		add_values(args->draft, values, setting_text(args, ""));
	for (size_t i = 0; i < setting_count(args); i++)
		add_arguments(values, setting_at(args, i));
}

static const char *name_of(const struct imported_setting *setting)
{
	const char *name = setting->value ? setting->value : setting_text(setting_get(setting, "name"), "");
	return g_strstrip(draft_text(setting->draft, "%.*s", (int)strcspn(name, "="), name));
}

static struct spring_predicate read_predicate(const struct imported_setting *setting)
{
	struct spring_predicate predicate = { name_of(setting), setting->position, setting_get(setting, "args"),
		                              draft_list(setting->draft) };
	const char *equals = setting->value ? strchr(setting_text(setting, ""), '=') : NULL;
	if (equals)
		add_values(setting->draft, predicate.values, equals + 1);
	add_arguments(predicate.values, predicate.args);
	return predicate;
}

/* Spring's * stays within a segment, as our {NAME} does; its ** is our *. */
static char *translate_path(struct draft *draft, struct file_position position, const char *path)
{
	const char *plain = draft_replaced(draft, path, "\\{(\\w+):(?:[^{}]|\\{[^{}]*\\})*\\}", "{\\1}");
	if (strcmp(plain, path) != 0)
		draft_differs(draft, position,
		              "a path variable matches any segment: its regular expression is dropped");
	g_auto(GStrv) segments = g_strsplit(plain, "/", -1);
	GPtrArray *translated = draft_list(draft);
	for (char **segment = segments; *segment; segment++) {
		const char *text = *segment;
		if (!strcmp(text, "**") || g_str_has_prefix(text, "{*"))
			text = "*";
		else if (!strcmp(text, "*"))
			text = draft_text(draft, "{segment%u}", translated->len);
		else if (strchr(text, '*'))
			draft_differs(draft, position, "a * beside other text in a path also matches slashes");
		g_ptr_array_add(translated, (void *)text);
	}
	return draft_join(draft, translated, "/");
}

/* Returns: the attribute, with predicate->values made into its patterns, or NULL if there is no equivalent. */
static const char *translate_named(struct draft *draft, struct spring_predicate *predicate, const char *prefix)
{
	const struct imported_setting *regex = setting_get(predicate->args, "regexp");
	if (regex && g_strcmp0(regex->value, predicate->values->len ? predicate->values->pdata[0] : NULL) == 0 &&
	    predicate->values->len == 2)
		g_ptr_array_add(predicate->values, g_ptr_array_steal_index(predicate->values, 0));
	if (!predicate->values->len || predicate->values->len > 2)
		return NULL;
	const char *attribute = draft_text(draft, "%s.%s", prefix, (char *)predicate->values->pdata[0]);
	const char *expression = predicate->values->len == 2 ? predicate->values->pdata[1] : ".*";
	predicate->values = patterns_of_regex(draft, strcmp(expression, ".+") ? expression : ".*", true);
	return predicate->values ? attribute : NULL;
}

static const char *translate(struct draft *draft, struct spring_predicate *predicate)
{
	GPtrArray *values = predicate->values;
	if (!strcmp(predicate->name, "Path")) {
		if (values->len && g_strv_contains(NAMES("true", "false"), values->pdata[values->len - 1]))
			g_ptr_array_set_size(values, (int)values->len - 1); /* matchTrailingSlash */
		for (guint i = 0; i < values->len; i++)
			values->pdata[i] = translate_path(draft, predicate->position, values->pdata[i]);
		return strchr(draft_join(draft, values, ""), '?') ? NULL : "path";
	}
	if (!strcmp(predicate->name, "Host")) {
		for (guint i = 0; i < values->len; i++)
			values->pdata[i] = draft_replaced(draft, draft_replaced(draft, values->pdata[i], ":\\d+$", ""),
			                                  "\\*+|\\{[^}]*\\}", "*");
		return "host";
	}
	if (g_strv_contains(NAMES("Header", "Query", "Cookie"), predicate->name))
		return translate_named(draft, predicate, draft_keep(draft, g_ascii_strdown(predicate->name, -1)));
	if (g_strv_contains(NAMES("RemoteAddr", "XForwardedRemoteAddr"), predicate->name))
		return "ip";
	return strcmp(predicate->name, "Method") ? NULL : "method";
}

static struct spring_route *read_route(const struct imported_setting *setting)
{
	struct draft *draft = setting->draft;
	struct spring_route *route = draft_keep(draft, g_new(struct spring_route, 1));
	*route = (struct spring_route){ setting,
		                        setting_text(setting_get(setting, "id"),
		                                     draft_text(draft, "route-%s", setting->name)),
		                        setting_number(setting_get(setting, "order"), 0),
		                        draft_list(draft),
		                        draft_list(draft),
		                        NULL };
	const struct imported_setting *predicates = setting_get(setting, "predicates");
	for (size_t i = 0; i < setting_count(predicates); i++) {
		struct spring_predicate predicate = read_predicate(setting_at(predicates, i));
		const char *attribute = translate(draft, &predicate);
		if (!attribute || !predicate.values->len) {
			route->unsupported = predicate.name;
			continue;
		}
		if (!strcmp(attribute, "path"))
			route->paths = predicate.values;
		const char *name = strchr(attribute, '.') ? draft_quoted(draft, attribute) : attribute;
		g_ptr_array_add(route->conditions,
		                draft_text(draft, "%s: %s", name, draft_quoted_list(draft, predicate.values)));
	}
	if (!route->paths->len)
		g_ptr_array_add(route->paths, "*");
	return route;
}

/* A request takes the first route that fits it. */
static void write_match(const struct spring_gateway *gateway, guint index)
{
	struct draft *draft = gateway->draft;
	const struct spring_route *route = gateway->routes->pdata[index];
	GPtrArray *exceptions = draft_list(draft);
	for (guint i = 0; i < index; i++) {
		const struct spring_route *earlier = gateway->routes->pdata[i];
		if (!paths_may_overlap(earlier->paths, route->paths))
			continue;
		if (earlier->unsupported || !earlier->conditions->len)
			rule_differs(draft, "requests that route %s took first may now count here too", earlier->id);
		else
			g_ptr_array_add(exceptions, draft_join(draft, earlier->conditions, ", "));
	}
	if (route->conditions->len)
		rule_line(draft, "match: {%s}", draft_join(draft, route->conditions, ", "));
	rule_unless(draft, exceptions);
}

/* A KeyResolver is Java code, so only its name hints at what it does. */
static const char *guess_key(const char *resolver)
{
	static const char *const hints[][2] = {
		{ "principal", "jwt.sub" },
		{ "api.?key", "header.x-api-key" },
		{ "user", "header.x-user-id" },
		{ "path|ur[il]", "path" },
	};
	for (size_t i = 0; i < LENGTH_OF(hints); i++)
		if (g_regex_match_simple(hints[i][0], resolver, G_REGEX_CASELESS | G_REGEX_RAW, 0))
			return hints[i][1];
	return "ip";
}

static void write_key(const struct spring_gateway *gateway, const struct imported_setting *args)
{
	struct draft *draft = gateway->draft;
	const char *resolver = setting_text(setting_get(args, "key-resolver"), NULL);
	const char *key = resolver ? guess_key(resolver) : "jwt.sub";
	const bool denies = setting_bool(setting_get(args, "deny-empty-key"),
	                                 setting_bool(setting_get(gateway->key_settings, "deny-empty-key"), true));
	setting_get(args, "empty-key-status");
	rule_line(draft, "key: [%s]  # a guess: check it", key);
	rule_line(draft, "missing_key: %s", denies ? "refuse" : "skip");
	if (resolver)
		rule_differs(draft, "the key resolver %s is Java code; `%s` is a guess from its name", resolver, key);
	else
		rule_differs(draft, "no key resolver is named; `jwt.sub`, which needs a `jwt` section, stands in for "
		                    "the principal's name");
	if (denies)
		rule_differs(draft, "a request with no key gets the rule's usual refusal, not the empty-key status");
}

static void write_status(struct draft *draft, const struct imported_setting *setting)
{
	static const char *const statuses[][2] = { { "FORBIDDEN", "403" },
		                                   { "SERVICE_UNAVAILABLE", "503" },
		                                   { "TOO_MANY_REQUESTS", "429" } };
	const char *status = setting_text(setting, "429");
	for (size_t i = 0; i < LENGTH_OF(statuses); i++)
		if (setting_names_match(status, statuses[i][0]))
			status = statuses[i][1];
	if (strlen(status) != 3 || strspn(status, "0123456789") != 3)
		rule_differs(draft, "refusals are 429, not %s; give its number under `on_refuse`", status);
	else if (strcmp(status, "429") != 0)
		rule_line(draft, "on_refuse: {status: %s}", status);
}

static double limiter_number(const struct spring_gateway *gateway, const struct imported_setting *args,
                             const char *name, double otherwise)
{
	return setting_number(setting_get(setting_get(args, "redis-rate-limiter"), name),
	                      setting_number(setting_get(gateway->limiter_defaults, name), otherwise));
}

static void import_limiter(const struct spring_gateway *gateway, guint index, const struct imported_setting *filter)
{
	struct draft *draft = gateway->draft;
	const struct spring_route *route = gateway->routes->pdata[index];
	const struct imported_setting *args = setting_get(filter, "args");
	const double rate = limiter_number(gateway, args, "replenishRate", -1);
	const double capacity = limiter_number(gateway, args, "burstCapacity", 1);
	const double cost = limiter_number(gateway, args, "requestedTokens", 1);
	if (route->unsupported || rate < 0) {
		draft_omit(draft, filter->position, "the limit of route %s: %s", route->id,
		           rate < 0 ? "it has no redis-rate-limiter.replenishRate, so its limiter is set up in code"
		                    : draft_text(draft, "its %s predicate has no equivalent", route->unsupported));
		return;
	}
	rule_begin(draft, filter->position, route->id, draft_text(draft, "RequestRateLimiter of route %s", route->id));
	write_match(gateway, index);
	write_key(gateway, args);
	rule_line(draft, "algorithm: token-bucket");
	if (capacity < MAX(cost, 1))
		rule_line(draft, "rate: 0/s");
	else
		rule_line(draft, "rate: %s\n    capacity: %.0f", draft_rate(draft, rate, PENSTOCK_SECOND), capacity);
	if (cost != 1)
		rule_line(draft, "cost: %.0f", cost);
	write_status(draft, setting_get(args, "status-code"));
	rule_differs(draft, "tokens return steadily, not in whole-second steps; to share them among nodes as Spring "
	                    "did, add a `redis` section");
	rule_end(draft);
	setting_list_unread(args);
}

static void import_filters(const struct spring_gateway *gateway, guint index, const struct imported_setting *filters)
{
	for (size_t i = 0; i < setting_count(filters); i++) {
		const struct imported_setting *filter = setting_at(filters, i);
		const char *name = name_of(filter);
		if (!strcmp(name, "RequestRateLimiter"))
			import_limiter(gateway, index, filter);
		else if (!strcmp(name, "CircuitBreaker"))
			draft_omit(gateway->draft, filter->position,
			           "the CircuitBreaker filter: `penstock import resilience4j` reads its settings");
		else if (!strcmp(name, "Retry"))
			draft_omit(gateway->draft, filter->position, "the Retry filter: set `retry` under `gateway`");
		else
			draft_omit(gateway->draft, filter->position, "the %s filter, which is not a limit", name);
	}
}

static int by_order(const void *first, const void *second)
{
	const struct spring_route *a = *(struct spring_route *const *)first, *b = *(struct spring_route *const *)second;
	return (a->order > b->order) - (a->order < b->order);
}

static void import_routes(struct draft *draft, const struct imported_setting *section)
{
	const struct imported_setting *routes = setting_get(section, "routes");
	const struct spring_gateway gateway = { draft, draft_list(draft), setting_get(section, "default-filters"),
		                                setting_get(section, "filter.request-rate-limiter"),
		                                setting_get(section, "redis-rate-limiter") };
	for (size_t i = 0; i < setting_count(routes); i++)
		g_ptr_array_add(gateway.routes, read_route(setting_at(routes, i)));
	g_ptr_array_sort(gateway.routes, by_order);
	for (guint i = 0; i < gateway.routes->len; i++) {
		const struct spring_route *route = gateway.routes->pdata[i];
		import_filters(&gateway, i, gateway.default_filters);
		import_filters(&gateway, i, setting_get(route->setting, "filters"));
	}
	if (setting_count(gateway.default_filters) &&
	    (!gateway.routes->len || setting_bool(setting_get(section, "discovery.locator.enabled"), false)))
		draft_omit(draft, gateway.default_filters->position,
		           "default-filters, on the routes that come from code or from service discovery");
}

void import_spring_gateway(struct draft *draft, char *const *paths)
{
	struct imported_setting *root = spring_config_read(draft, paths, "spring.cloud.gateway");
	for (const char *const *name = NAMES("", ".server.webflux", ".server.webmvc", ".mvc"); *name; name++)
		import_routes(draft, setting_get(root, draft_text(draft, "spring.cloud.gateway%s", *name)));
	g_string_append(draft->sections, DRAFT_GATEWAY_HINT
	                "#   limit_headers: [ratelimit, spring]  # X-RateLimit-Remaining and the rest\n");
}
