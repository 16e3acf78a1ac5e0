#include "server/service/common/settings.h"

#include "node/call/worker.h"
#include "server/frontend/limit_fields.h"
#include "util/arithmetic.h"

#define COMMON_NAMES "listen", "tls", "token", "timeouts", "memory"
#define RECEIPT_NAMES "receipt_ttl", "idempotency_ttl"
#define MEMORY_BYTES_MIN (1 << 20)

static bool read_token(struct service_endpoint *endpoint, const struct yaml_node *section, struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(section, "token");
	const char *token = "";
	if (!ps_yaml_text(node, &token, error))
		return false;
	endpoint->token = penstock_text(token);
	if (node &&
	    (!*token || text_trim_blanks(endpoint->token).length != endpoint->token.length || strpbrk(token, "\r\n")))
		return ps_yaml_fail(node, error, "a token cannot be empty, have spaces around it or hold a line break");
	if (node || ps_address_is_loopback(&endpoint->listen.address) ||
	    (endpoint->listen.tls && ps_tls_demands_certificate(endpoint->listen.tls)))
		return true;
	return ps_yaml_fail(ps_yaml_get(section, "listen"), error,
	                    "whoever reaches `%s` can use up anyone's limit, so beyond loopback it needs a `token`, or "
	                    "`tls` with a `client_ca`",
	                    endpoint->name);
}

bool endpoint_read(struct service_endpoint *endpoint, const struct yaml_node *section, const char *const *names,
                   const struct penstock_rules *rules, struct penstock_error *error)
{
	endpoint->name = section->name;
	if (!ps_yaml_names(section, names, error) ||
	    !ps_yaml_names(ps_yaml_get(section, "timeouts"), NAMES(LISTEN_TIMEOUT_NAMES), error) ||
	    !listen_settings_read(&endpoint->listen, section, rules, error))
		return false;
	/* Every caller may name its client, so none gets the warning about a proxy that is not trusted. */
	endpoint->listen.clients.rules_read_ip = false;
	return read_token(endpoint, section, error);
}

static bool read_ttl(const struct yaml_node *node, int64_t *ns, struct penstock_error *error)
{
	return ps_yaml_duration(node, ns, error) &&
	       ((*ns > 0 && *ns <= PENSTOCK_PERIOD_MAX) ||
	        ps_yaml_fail(node, error, "it must be above 0, and a year at most"));
}

/* The largest `memory` of the three sections counts. */
static bool read_memory(size_t *most, const struct yaml_node *node, struct penstock_error *error)
{
	size_t bytes = *most;
	if (!ps_yaml_size(node, &bytes, error))
		return false;
	*most = greatest(bytes, *most);
	return !node || bytes >= MEMORY_BYTES_MIN || ps_yaml_fail(node, error, "it must be at least 1MiB");
}

static bool read_section(struct service_settings *settings, enum endpoint_kind kind, const struct yaml_node *section,
                         const char *const *names, struct penstock_error *error)
{
	struct service_endpoint *endpoint = &settings->endpoints[kind];
	if (!section)
		return true;
	endpoint->ttls = CALL_TTLS_DEFAULT;
	settings->has_endpoints = true;
	if (!endpoint_read(endpoint, section, names, settings->rules, error))
		return false;
	if (kind == ENDPOINT_ENVOY && endpoint->listen.tls)
		ps_tls_context_set_alpn(endpoint->listen.tls, "h2");
	/* Pools of Redis and gRPC clients keep idle connections, so their default timeout is long. */
	return (kind == ENDPOINT_API ||
	        settings_read_timeout(section, "idle", PENSTOCK_DAY, &endpoint->listen.idle_timeout_ns, error)) &&
	       read_memory(&settings->memory_bytes, ps_yaml_get(section, "memory"), error) &&
	       read_ttl(ps_yaml_get(section, "receipt_ttl"), &endpoint->ttls.receipt_ns, error) &&
	       read_ttl(ps_yaml_get(section, "idempotency_ttl"), &endpoint->ttls.idempotency_ns, error);
}

bool service_settings_read(struct service_settings *settings, const struct yaml_node *root,
                           const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *api = ps_yaml_get(root, "api"), *envoy = ps_yaml_get(root, "envoy");
	settings->rules = rules;
	if (!read_section(settings, ENDPOINT_API, api,
	                  NAMES(COMMON_NAMES, RECEIPT_NAMES, "trusted_proxies", "client_ip_header", "limit_headers"),
	                  error) ||
	    !read_section(settings, ENDPOINT_RESP, ps_yaml_get(root, "resp"), NAMES(COMMON_NAMES, RECEIPT_NAMES),
	                  error) ||
	    !read_section(settings, ENDPOINT_ENVOY, envoy, NAMES(COMMON_NAMES, "charge_refused"), error))
		return false;
	if (!settings->memory_bytes)
		settings->memory_bytes = CALL_MEMORY_DEFAULT;
	return limit_headers_read(ps_yaml_get(api, "limit_headers"), &settings->limit_headers, error) &&
	       ps_yaml_bool(ps_yaml_get(envoy, "charge_refused"), &settings->charges_refused, error) &&
	       (!api || attribute_plan_add_rules(&settings->auth_attributes, settings->rules) ||
	        ps_out_of_memory(error));
}

void service_settings_free(struct service_settings *settings)
{
	for (size_t kind = 0; kind < ENDPOINT_KINDS; kind++)
		listen_settings_free(&settings->endpoints[kind].listen);
	attribute_plan_free(&settings->auth_attributes);
}

bool endpoint_admits(const struct service_endpoint *endpoint, struct penstock_text token)
{
	if (!endpoint->token.length)
		return true;
	volatile size_t difference = token.length ^ endpoint->token.length;
	for (size_t i = 0; i < token.length; i++)
		difference |= (unsigned char)(token.bytes[i] ^ endpoint->token.bytes[i % endpoint->token.length]);
	return !difference;
}

bool endpoint_admits_bearer(const struct service_endpoint *endpoint, struct penstock_text authorization)
{
	const bool is_bearer = text_equal_any_case(text_cut(&authorization, ' '), TEXT("Bearer"));
	return endpoint_admits(endpoint, is_bearer ? text_trim_blanks(authorization) : TEXT(""));
}
