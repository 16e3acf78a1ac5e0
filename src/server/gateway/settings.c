#include "server/gateway/settings.h"

#include <stdlib.h>

#include "rules/config/rule_set.h"
#include "server/frontend/limit_fields.h"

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
		if (upstream_nodes_agree(known[i], nodes))
			return true;
	}
	known[settings->upstream_count] = nodes;
	struct upstream *upstream = &settings->upstreams[settings->upstream_count++];
	*result = upstream;
	return upstream_read(upstream, nodes, error);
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
	return ps_yaml_names(ps_yaml_get(section, "timeouts"),
	                     NAMES(LISTEN_TIMEOUT_NAMES, "connect", "upstream", "stream", "drain"), error) &&
	       settings_read_timeout(section, "connect", 5 * PENSTOCK_SECOND, &upstream->connect_ns, error) &&
	       settings_read_timeout(section, "upstream", PENSTOCK_MINUTE, &upstream->response_ns, error) &&
	       settings_read_timeout(section, "stream", PENSTOCK_HOUR, &upstream->stream_ns, error) &&
	       settings_read_timeout(section, "drain", DRAIN_TIMEOUT_NS, &settings->drain_timeout_ns, error);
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
		upstream_free(&settings->upstreams[i]);
	free(settings->upstreams);
	free(settings->route_upstreams);
	free(settings->fallbacks);
	if (settings->routes)
		ps_matcher_free(settings->routes);
	method_rules_free(&settings->method_rules);
	attribute_plan_free(&settings->attributes);
	access_log_settings_free(&settings->access_log);
}
