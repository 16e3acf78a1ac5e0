#include "server/gateway/settings.h"

#include <stdlib.h>

#include "http/upstream/stats.h"
#include "rules/config/rule_set.h"
#include "server/frontend/limit_fields.h"

/* A client is waiting, so a retry's defaults are shorter than the library's. */
#define DEFAULT_BACKOFF_NS (25 * PENSTOCK_MILLISECOND)
#define DEFAULT_DEADLINE_NS (5 * PENSTOCK_SECOND)
#define ATTEMPTS_MAX 100

#define UPSTREAM_SETTING_NAMES "upstream", "upstream_tls", "upstream_host", "retry"

/* The YAML that describes one upstream. All but the first may be NULL. */
struct upstream_nodes {
	const struct yaml_node *urls, *tls, *host, *retry;
};

static bool is_secure(const struct upstream_origin *origin)
{
	return text_starts_any_case(penstock_text(origin->url), TEXT("https://"));
}

/* Returns: NULL, or what is wrong with the URL. */
static const char *parse_url(struct upstream_origin *origin)
{
	struct penstock_text rest = penstock_text(origin->url);
	if (!is_secure(origin) && !text_starts_any_case(rest, TEXT("http://")))
		return "it must start with http:// or https://";
	text_cut(&rest, '/');
	text_cut(&rest, '/');
	origin->authority = text_cut(&rest, '/');
	if (rest.length)
		return "it cannot have a path, since each request keeps its own";
	return ps_endpoint_parse(&origin->endpoint, origin->authority.bytes, origin->authority.length,
	                         is_secure(origin) ? 443 : 80);
}

static bool read_origin(struct upstream *upstream, struct upstream_origin *origin, const struct yaml_node *node,
                        struct penstock_error *error)
{
	if (!ps_yaml_text(node, &origin->url, error))
		return false;
	if (strchr(origin->url, '@')) /* not quoted back, as it may hold a password */
		return ps_yaml_fail(node, error, "an upstream cannot have a user name or password");
	const char *problem = parse_url(origin);
	if (problem)
		return ps_yaml_fail(node, error, "\"%s\" is not an upstream: %s", origin->url, problem);
	if (!(origin->stats = upstream_stats_acquire(origin->url)))
		return ps_out_of_memory(error);
	if (!is_secure(origin))
		return true;
	if (!upstream->tls.context && !tls_upstream_read(NULL, &upstream->tls, error))
		return false;
	origin->tls = upstream->tls.context;
	origin->server_name = upstream->tls.server_name;
	return true;
}

static bool read_host(const struct yaml_node *node, struct penstock_text *host, struct penstock_error *error)
{
	const char *text = "";
	struct endpoint endpoint;
	if (!ps_yaml_text(node, &text, error))
		return false;
	*host = penstock_text(text);
	const char *problem = node ? ps_endpoint_parse(&endpoint, host->bytes, host->length, 80) : NULL;
	return !problem || ps_yaml_fail(node, error, "\"%s\" is not a host: %s", text, problem);
}

static bool read_jitter(const struct yaml_node *node, double *jitter, struct penstock_error *error)
{
	if (!node || node->kind != YAML_TEXT || node->text[strspn(node->text, "0.%")])
		return ps_yaml_ratio(node, jitter, error);
	*jitter = PENSTOCK_NO_JITTER;
	return true;
}

static bool read_retry_options(const struct yaml_node *map, struct penstock_retry_options *options,
                               struct penstock_error *error)
{
	const struct yaml_node *factor_node = ps_yaml_get(map, "factor");
	struct penstock_amount factor = { 2, 0 };
	uint64_t attempts = 0;
	if (!ps_yaml_integer(ps_yaml_get(map, "attempts"), 1, ATTEMPTS_MAX, &attempts, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "backoff"), &options->backoff_ns, error) ||
	    !ps_yaml_amount(factor_node, &factor, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "max_backoff"), &options->max_backoff_ns, error) ||
	    !read_jitter(ps_yaml_get(map, "jitter"), &options->jitter, error) ||
	    !ps_yaml_period(ps_yaml_get(map, "deadline"), &options->deadline_ns, error) ||
	    !ps_yaml_ratio(ps_yaml_get(map, "budget"), &options->budget, error))
		return false;
	options->attempts = (uint32_t)attempts;
	options->factor = (double)factor.units / (double)ps_power_of_ten(factor.decimals);
	if (!options->backoff_ns && (!options->max_backoff_ns || options->max_backoff_ns > DEFAULT_BACKOFF_NS))
		options->backoff_ns = DEFAULT_BACKOFF_NS;
	return options->factor >= 1 || ps_yaml_check(factor_node, "is below 1", error);
}

static bool read_retry(struct upstream *upstream, const struct yaml_node *node, struct penstock_error *error)
{
	struct penstock_retry_options options = { .deadline_ns = DEFAULT_DEADLINE_NS };
	const struct yaml_node *statuses = ps_yaml_get(node, "statuses");
	if (!node)
		return true;
	if (!ps_yaml_names(
	            node,
	            NAMES("attempts", "backoff", "factor", "max_backoff", "jitter", "deadline", "budget", "statuses"),
	            error) ||
	    !read_retry_options(node, &options, error) || !ps_yaml_statuses(statuses, &upstream->retry_statuses, error))
		return false;
	for (unsigned status = 502; !statuses && status <= 504; status++)
		statuses_add(&upstream->retry_statuses, status);
	const char *problem = penstock_retry_problem(&options);
	if (problem)
		return ps_yaml_fail_name(node, error, "%s", problem);
	return !penstock_retry_new(&options, &upstream->retry) || ps_out_of_memory(error);
}

static bool read_upstream(struct upstream *upstream, struct upstream_nodes nodes, struct penstock_error *error)
{
	const struct yaml_node *urls = ps_yaml_items(nodes.urls, &upstream->origin_count);
	if (!upstream->origin_count)
		return ps_yaml_fail_name(nodes.urls, error, "upstream needs an address, such as http://127.0.0.1:3000");
	upstream->origins = calloc(upstream->origin_count, sizeof(*upstream->origins));
	if (!upstream->origins)
		return ps_out_of_memory(error);
	if (nodes.tls && !tls_upstream_read(nodes.tls, &upstream->tls, error))
		return false;
	for (size_t i = 0; i < upstream->origin_count; i++)
		if (!read_origin(upstream, &upstream->origins[i], &urls[i], error))
			return false;
	return read_host(nodes.host, &upstream->host, error) && read_retry(upstream, nodes.retry, error);
}

static void free_upstream(struct upstream *upstream)
{
	ps_tls_context_release(upstream->tls.context);
	penstock_retry_free(upstream->retry);
	for (size_t i = 0; upstream->origins && i < upstream->origin_count; i++)
		upstream_stats_release(upstream->origins[i].stats);
	free(upstream->origins);
}

/* Whether both describe the same servers, so that they can share connections. read_upstream() has accepted `known`. */
static bool nodes_agree(struct upstream_nodes known, struct upstream_nodes nodes)
{
	size_t known_count, count;
	const struct yaml_node *known_urls = ps_yaml_items(known.urls, &known_count),
	                       *urls = ps_yaml_items(nodes.urls, &count);
	if (count != known_count || nodes.tls != known.tls || nodes.host != known.host || nodes.retry != known.retry)
		return false;
	for (size_t i = 0; i < count; i++)
		if (urls[i].kind != YAML_TEXT || strcmp(urls[i].text, known_urls[i].text) != 0)
			return false;
	return true;
}

static const struct yaml_node *inherit(const struct yaml_node *route, const struct yaml_node *section, const char *name)
{
	const struct yaml_node *own = ps_yaml_get(route, name);
	return own ? own : ps_yaml_get(section, name);
}

static struct upstream_nodes nodes_of(const struct yaml_node *route, const struct yaml_node *section)
{
	return (struct upstream_nodes){ .urls = ps_yaml_get(route, "upstream"),
		                        .tls = inherit(route, section, "upstream_tls"),
		                        .host = inherit(route, section, "upstream_host"),
		                        .retry = inherit(route, section, "retry") };
}

/* Routes that name the same servers share one upstream. `known` has the nodes of each upstream so far. */
static bool add_upstream(struct gateway_settings *settings, struct upstream_nodes *known, struct upstream_nodes nodes,
                         const struct upstream **result, struct penstock_error *error)
{
	if (!nodes.urls)
		return true;
	for (size_t i = 0; i < settings->upstream_count; i++) {
		*result = &settings->upstreams[i];
		if (nodes_agree(known[i], nodes))
			return true;
	}
	known[settings->upstream_count] = nodes;
	struct upstream *upstream = &settings->upstreams[settings->upstream_count++];
	*result = upstream;
	return read_upstream(upstream, nodes, error);
}

static bool read_routes(struct gateway_settings *settings, struct upstream_nodes *known,
                        const struct yaml_node *section, struct penstock_error *error)
{
	size_t count, input_count;
	const struct yaml_node *list = ps_yaml_get(section, "routes");
	const struct yaml_node *routes = ps_yaml_items(list, &count);
	if (!count)
		return true;
	for (size_t i = 0; i < count; i++)
		if (!ps_yaml_names(&routes[i], NAMES("match", UPSTREAM_SETTING_NAMES), error) ||
		    !ps_yaml_require(&routes[i], "upstream", error) ||
		    !add_upstream(settings, known, nodes_of(&routes[i], section), &settings->route_upstreams[i], error))
			return false;
	settings->routes = ps_routes_new(routes, count, error);
	if (!settings->routes)
		return false;
	const struct penstock_text *inputs = ps_matcher_inputs(settings->routes, &input_count);
	for (size_t i = 0; i < input_count; i++)
		if (!attribute_is_in_head(inputs[i]))
			return ps_yaml_fail_name(list, error,
			                         "a route cannot match on %s: use ip, method, host, path, header.NAME, "
			                         "query.NAME or cookie.NAME",
			                         inputs[i].bytes);
	return attribute_plan_add(&settings->attributes, inputs, input_count) || ps_out_of_memory(error);
}

static bool read_fallbacks(struct gateway_settings *settings, struct upstream_nodes *known,
                           const struct yaml_node *section, struct penstock_error *error)
{
	for (size_t i = 0; i < penstock_rules_count(settings->rules); i++) {
		struct upstream_nodes nodes = nodes_of(section, section);
		nodes.urls = ps_rule_fallback_yaml(ps_yaml_root(section), i);
		if (!add_upstream(settings, known, nodes, &settings->fallbacks[i], error))
			return false;
	}
	return true;
}

static bool read_upstreams(struct gateway_settings *settings, const struct yaml_node *section,
                           struct penstock_error *error)
{
	size_t route_count;
	ps_yaml_items(ps_yaml_get(section, "routes"), &route_count);
	if (!route_count && !ps_yaml_get(section, "upstream"))
		return ps_yaml_fail_name(section, error,
		                         "the gateway needs an upstream, such as http://127.0.0.1:3000, or routes");
	const size_t rule_count = penstock_rules_count(settings->rules);
	settings->upstreams = calloc(route_count + rule_count + 1, sizeof(struct upstream));
	settings->route_upstreams = calloc(route_count + 1, sizeof(struct upstream *));
	settings->fallbacks = calloc(rule_count + 1, sizeof(struct upstream *));
	struct upstream_nodes *known = calloc(route_count + rule_count + 1, sizeof(*known));
	const bool is_read =
	        known && settings->upstreams && settings->route_upstreams && settings->fallbacks
	                ? add_upstream(settings, known, nodes_of(section, section), &settings->other_upstream, error) &&
	                          read_routes(settings, known, section, error) &&
	                          read_fallbacks(settings, known, section, error)
	                : ps_out_of_memory(error);
	free(known);
	return is_read;
}

static bool read_timeouts(struct gateway_settings *settings, const struct yaml_node *section,
                          struct penstock_error *error)
{
	struct upstream_client_timeouts *upstream = &settings->upstream_timeouts;
	const bool is_read =
	        ps_yaml_names(ps_yaml_get(section, "timeouts"),
	                      NAMES(LISTEN_TIMEOUT_NAMES, "connect", "upstream", "stream", "drain"), error) &&
	        settings_read_timeout(section, "connect", 5 * PENSTOCK_SECOND, &upstream->connect_ns, error) &&
	        settings_read_timeout(section, "upstream", PENSTOCK_MINUTE, &upstream->response_ns, error) &&
	        settings_read_timeout(section, "stream", PENSTOCK_HOUR, &upstream->stream_ns, error) &&
	        settings_read_timeout(section, "drain", DRAIN_TIMEOUT_NS, &settings->drain_timeout_ns, error);
	settings->open_ns = upstream->response_ns > PENSTOCK_MINUTE ? upstream->connect_ns + upstream->response_ns : 0;
	return is_read;
}

static bool read_connection_limit(struct client_settings *clients, const struct yaml_node *section,
                                  struct penstock_error *error)
{
	clients->connections_max = 20000;
	return ps_yaml_integer(ps_yaml_get(section, "connections_per_client"), 1, INT32_MAX, &clients->connections_max,
	                       error);
}

static bool plan_attributes(struct gateway_settings *settings, struct penstock_error *error)
{
	const struct access_log_settings *log = &settings->access_log;
	return (attribute_plan_add_rules(&settings->attributes, settings->rules) &&
	        attribute_plan_add(&settings->attributes, log->attributes, log->attribute_count)) ||
	       ps_out_of_memory(error);
}

bool gateway_settings_read(struct gateway_settings *settings, const struct yaml_node *section,
                           const struct penstock_rules *rules, struct penstock_error *error)
{
	const char *const *names = NAMES(LISTEN_SETTING_NAMES, UPSTREAM_SETTING_NAMES, "routes", "body_limit",
	                                 "connections_per_client", "limit_headers", ACCESS_LOG_SETTING_NAMES);
	settings->rules = rules;
	settings->body_limit = 1 << 20;
	return ps_yaml_names(section, names, error) && read_timeouts(settings, section, error) &&
	       listen_settings_read(&settings->listen, section, rules, error) &&
	       read_connection_limit(&settings->listen.clients, section, error) &&
	       read_upstreams(settings, section, error) &&
	       ps_yaml_size(ps_yaml_get(section, "body_limit"), &settings->body_limit, error) &&
	       limit_headers_read(ps_yaml_get(section, "limit_headers"), &settings->limit_headers, error) &&
	       access_log_settings_read(&settings->access_log, section, rules, error) &&
	       plan_attributes(settings, error) &&
	       method_rules_init(&settings->method_rules, ps_yaml_root(section), rules, error);
}

void gateway_settings_free(struct gateway_settings *settings)
{
	listen_settings_free(&settings->listen);
	for (size_t i = 0; i < settings->upstream_count; i++)
		free_upstream(&settings->upstreams[i]);
	free(settings->upstreams);
	free(settings->route_upstreams);
	free(settings->fallbacks);
	ps_matcher_free(settings->routes);
	method_rules_free(&settings->method_rules);
	attribute_plan_free(&settings->attributes);
	access_log_settings_free(&settings->access_log);
}
