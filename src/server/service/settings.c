#include "server/service/settings.h"

#include "server/edge/settings.h"
#include "server/gateway/limit_fields.h"

#define COMMON_NAMES "listen", "tls", "token", "timeouts", "memory"
#define RECEIPT_NAMES "receipt_ttl", "idempotency_ttl"
#define MEMORY_BYTES_LEAST (1 << 20)

static bool is_loopback(const union address *address)
{
	char text[INET6_ADDRSTRLEN];
	ps_address_format_ip(address, text);
	return !strncmp(text, "127.", 4) || !strcmp(text, "::1");
}

bool door_read_token(struct door *door, const struct node *section, struct penstock_error *error)
{
	const struct node *node = ps_node_get(section, "token");
	const char *token = "";
	if (!ps_node_text(node, &token, error))
		return false;
	door->token = penstock_text(token);
	if (node && (!*token || text_trim_blanks(door->token).length != door->token.length || strpbrk(token, "\r\n")))
		return ps_node_fail(node, error, "a token cannot be empty, have spaces around it or hold a line break");
	if (node || is_loopback(&door->listen.address) ||
	    (door->listen.tls && ps_tls_demands_certificate(door->listen.tls)))
		return true;
	return ps_node_fail(ps_node_get(section, "listen"), error,
	                    "whoever reaches `%s` can use up anyone's limit, so beyond loopback it needs a `token`, or "
	                    "`tls` with a `client_ca`",
	                    door->name);
}

static bool read_lifetime(const struct node *node, int64_t default_ns, int64_t *ns, struct penstock_error *error)
{
	*ns = default_ns;
	return ps_node_duration(node, ns, error) &&
	       ((*ns > 0 && *ns <= PENSTOCK_PERIOD_MAX) ||
	        ps_node_fail(node, error, "it must be above 0, and a year at most"));
}

static bool read_memory(size_t *most, const struct node *node, struct penstock_error *error)
{
	size_t bytes = *most;
	if (!ps_node_size(node, &bytes, error))
		return false;
	*most = bytes > *most ? bytes : *most;
	return !node || bytes >= MEMORY_BYTES_LEAST || ps_node_fail(node, error, "it must be at least 1MiB");
}

static bool read_door(struct service_settings *settings, enum door_kind kind, const struct node *section,
                      const char *const *names, struct penstock_error *error)
{
	struct door *door = &settings->doors[kind];
	if (!section)
		return true;
	door->name = section->name;
	settings->has_doors = true;
	if (!ps_node_names(section, names, error) ||
	    !ps_node_names(ps_node_get(section, "timeouts"), NAMES(LISTEN_TIMEOUT_NAMES), error) ||
	    !listen_settings_read(&door->listen, section, settings->rules, error))
		return false;
	door->listen.clients.rules_read_ip = false; /* a caller that names its client needs no warning */
	if (kind == DOOR_ENVOY && door->listen.tls)
		ps_tls_context_speak(door->listen.tls, "h2");
	/* Pools of Redis and gRPC clients expect their connections to stay. */
	return (kind == DOOR_API ||
	        read_timeout(section, "idle", PENSTOCK_DAY, &door->listen.idle_timeout_ns, error)) &&
	       door_read_token(door, section, error) &&
	       read_memory(&settings->memory_bytes, ps_node_get(section, "memory"), error) &&
	       read_lifetime(ps_node_get(section, "receipt_ttl"), PENSTOCK_MINUTE, &door->receipt_ttl_ns, error) &&
	       read_lifetime(ps_node_get(section, "idempotency_ttl"), 5 * PENSTOCK_MINUTE, &door->idempotency_ttl_ns,
	                     error);
}

bool service_settings_read(struct service_settings *settings, const struct penstock_rules *rules,
                           struct penstock_error *error)
{
	const struct node *root = ps_rules_root(rules);
	const struct node *api = ps_node_get(root, "api"), *envoy = ps_node_get(root, "envoy");
	settings->rules = rules;
	if (!read_door(settings, DOOR_API, api,
	               NAMES(COMMON_NAMES, RECEIPT_NAMES, "trusted_proxies", "client_ip_header", "limit_headers"),
	               error) ||
	    !read_door(settings, DOOR_RESP, ps_node_get(root, "resp"), NAMES(COMMON_NAMES, RECEIPT_NAMES), error) ||
	    !read_door(settings, DOOR_ENVOY, envoy, NAMES(COMMON_NAMES, "charge_refused"), error))
		return false;
	if (!settings->memory_bytes)
		settings->memory_bytes = 128 << 20;
	return limit_headers_read(ps_node_get(api, "limit_headers"), &settings->limit_headers, error) &&
	       ps_node_bool(ps_node_get(envoy, "charge_refused"), &settings->charges_refused, error) &&
	       (!api || attribute_plan_add_rules(&settings->auth_attributes, settings->rules) ||
	        settings_out_of_memory(error));
}

void service_settings_free(struct service_settings *settings)
{
	for (size_t kind = 0; kind < DOOR_KINDS; kind++)
		listen_settings_free(&settings->doors[kind].listen);
	attribute_plan_free(&settings->auth_attributes);
}

bool door_admits(const struct door *door, struct penstock_text token)
{
	if (!door->token.length)
		return true;
	volatile size_t difference = token.length ^ door->token.length;
	for (size_t i = 0; i < token.length; i++)
		difference |= (unsigned char)(token.bytes[i] ^ door->token.bytes[i % door->token.length]);
	return !difference;
}

bool door_admits_bearer(const struct door *door, struct penstock_text authorization)
{
	const bool is_bearer = text_equal_any_case(text_cut(&authorization, ' '), TEXT("Bearer"));
	return door_admits(door, is_bearer ? text_trim_blanks(authorization) : TEXT(""));
}
