#include "server/frontend/listen_settings.h"

#include <stdlib.h>

#include "server/frontend/settings.h"
#include "server/frontend/tls_settings.h"

static bool read_trusted(struct client_settings *settings, const struct yaml_node *node, struct penstock_error *error)
{
	const struct yaml_node *items = ps_yaml_items(node, &settings->trusted_count);
	settings->trusted = calloc(settings->trusted_count + 1, sizeof(*settings->trusted));
	if (!settings->trusted)
		return ps_out_of_memory(error);
	for (size_t i = 0; i < settings->trusted_count; i++) {
		if (!ps_yaml_ip_range(&items[i], &settings->trusted[i], error))
			return false;
		const struct ip_range *range = &settings->trusted[i];
		if (range->bits == (ps_ip_is_v4(&range->first) ? IP_V4_BITS : 0))
			return ps_yaml_fail(&items[i], error,
			                    "trusting every address would let each client choose its own; "
			                    "list the ranges of your proxies");
	}
	return true;
}

bool client_settings_read(struct client_settings *settings, const struct yaml_node *listener,
                          const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *header = ps_yaml_get(listener, "client_ip_header");
	const struct yaml_node *protocol = ps_yaml_get(listener, "proxy_protocol");
	*settings = (struct client_settings){ 0 };
	if (!read_trusted(settings, ps_yaml_get(listener, "trusted_proxies"), error) ||
	    !ps_yaml_bool(protocol, &settings->proxy_protocol, error) ||
	    !settings_read_token(header, &settings->header, error))
		return false;
	const struct yaml_node *needs_trust = settings->proxy_protocol ? protocol : header;
	if (needs_trust && !settings->trusted_count)
		return ps_yaml_fail_name(needs_trust, error, "%s needs trusted_proxies: the addresses of your proxies",
		                         needs_trust->name);
	/* A balancer that speaks the PROXY protocol usually passes every header on unread. */
	if (!header && !settings->proxy_protocol)
		settings->header = TEXT("X-Forwarded-For");

	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++)
		settings->rules_read_ip |= !strcasecmp(inputs[i].bytes, "ip");
	return true;
}

void client_settings_free(struct client_settings *settings)
{
	free(settings->trusted);
	settings->trusted = NULL;
}

static bool read_address(const struct yaml_node *node, union address *address, struct penstock_error *error)
{
	const char *text;
	struct endpoint endpoint;
	if (!ps_yaml_text(node, &text, error))
		return false;
	struct penstock_text rest = penstock_text(text);
	const bool is_any_port = rest.length > 2 && text_drop_suffix(&rest, ":0");
	const char *problem = ps_endpoint_parse(&endpoint, rest.bytes, rest.length, is_any_port ? 1 : 0);
	if (!problem &&
	    !ps_address_from_ip(address, strcasecmp(endpoint.host, "localhost") ? endpoint.host : "127.0.0.1",
	                        is_any_port ? 0 : endpoint.port))
		problem = "it takes an IP address and a port, such as 127.0.0.1:8080, or 0.0.0.0:8080 for every "
		          "interface";
	return !problem || ps_yaml_fail(node, error, "cannot listen on \"%s\": %s", text, problem);
}

bool settings_read_timeout(const struct yaml_node *section, const char *name, int64_t default_ns, int64_t *ns,
                           struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(ps_yaml_get(section, "timeouts"), name);
	*ns = default_ns;
	return ps_yaml_duration(node, ns, error) && (*ns > 0 || ps_yaml_fail(node, error, "a timeout must be above 0"));
}

bool listen_settings_read(struct listen_settings *settings, const struct yaml_node *section,
                          const struct penstock_rules *rules, struct penstock_error *error)
{
	return ps_yaml_require(section, "listen", error) &&
	       read_address(ps_yaml_get(section, "listen"), &settings->address, error) &&
	       tls_listener_read(ps_yaml_get(section, "tls"), &settings->tls, error) &&
	       client_settings_read(&settings->clients, section, rules, error) &&
	       settings_read_timeout(section, "client", 30 * PENSTOCK_SECOND, &settings->client_timeout_ns, error) &&
	       settings_read_timeout(section, "idle", 75 * PENSTOCK_SECOND, &settings->idle_timeout_ns, error);
}

void listen_settings_free(struct listen_settings *settings)
{
	ps_tls_context_release(settings->tls);
	client_settings_free(&settings->clients);
}
