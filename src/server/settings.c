#include "server/settings.h"

#include "redis/store/open.h"
#include "server/server.h"
#include "util/error.h"

/* The document and the rules must outlive the settings. Free them also after a failure. */
static bool read_settings(struct server_settings *settings, const struct yaml_node *root,
                          const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *gateway = ps_yaml_get(root, "gateway"), *admin = ps_yaml_get(root, "admin");
	/* Without a gateway, a program that embeds the rules may supply jwt.* attributes itself. */
	const bool verifies_tokens = gateway || ps_yaml_get(root, "jwt");
	*settings = (struct server_settings){ .gateway.drain_timeout_ns = DRAIN_TIMEOUT_NS };
	for (unsigned kind = 0; kind < LISTENER_KINDS; kind++)
		if (ps_yaml_get(root, listener_types[kind].section))
			settings->listeners[kind] = (void *)((char *)settings + listener_types[kind].settings_offset);
	uint64_t workers = least(uv_available_parallelism(), WORKERS_MAX);
	if (!ps_yaml_integer(ps_yaml_get(root, "workers"), 1, WORKERS_MAX, &workers, error))
		return false;
	settings->worker_count = workers;
	return (!gateway || gateway_settings_read(&settings->gateway, gateway, rules, error)) &&
	       (!admin || admin_settings_read(&settings->admin, admin, rules, error)) &&
	       service_settings_read(&settings->service, root, rules, error) &&
	       pages_read(&settings->pages, ps_yaml_get(root, "languages"), error) &&
	       cors_read(ps_yaml_get(root, "cors"), &settings->cors, error) &&
	       (!verifies_tokens || jwt_read(root, rules, &settings->jwt, error));
}

static void free_settings(struct server_settings *settings)
{
	gateway_settings_free(&settings->gateway);
	listen_settings_free(&settings->admin.endpoint.listen);
	service_settings_free(&settings->service);
	pages_free(&settings->pages);
	cors_free(settings->cors);
	jwt_free(settings->jwt);
}

bool server_check(const struct yaml_node *root, const struct penstock_rules *rules, struct penstock_error *error)
{
	struct state_settings state;
	struct server_settings settings;
	if (!ps_state_settings_read(&state, root, error))
		return false;
	const bool is_valid = read_settings(&settings, root, rules, error);
	free_settings(&settings);
	return is_valid && !ps_redis_check(ps_yaml_get(root, "redis"), error);
}

/* Returns: false if the workers would have nothing to serve. */
static bool choose_main_listener(struct server_settings *settings)
{
	settings->main_listener = LISTENER_GATEWAY;
	for (unsigned kind = 0; kind < LISTENER_KINDS && !settings->listeners[settings->main_listener]; kind++)
		if (listener_types[kind].server_offset)
			settings->main_listener = kind;
	return settings->listeners[settings->main_listener];
}

bool server_config_read(struct config *config, struct penstock_error *error)
{
	struct server_settings *settings = &server_config_of(config)->settings;
	if (!read_settings(settings, config->root, config->rules, error))
		return false;
	if (!choose_main_listener(settings))
		return ps_yaml_fail(config->root, error,
		                    "there is nothing to serve: add a section such as "
		                    "gateway: {listen: 127.0.0.1:8080, upstream: http://127.0.0.1:3000}, "
		                    "or api: {listen: 127.0.0.1:8081}");
	const struct yaml_node *section = ps_yaml_get(config->root, listener_types[settings->main_listener].section);
	return ps_yaml_text(ps_yaml_get(section, "listen"), &config->state.address, error);
}

/* An open connection cannot gain or lose TLS or the PROXY protocol, though a certificate may change. */
static bool keeps_listener(const struct yaml_node *root, const struct yaml_node *old_root, const char *name,
                           struct penstock_error *error)
{
	const struct yaml_node *section = ps_yaml_get(root, name), *old = ps_yaml_get(old_root, name);
	if (!ps_config_keeps_presence(root, old_root, name, error))
		return false;
	for (const char *const *setting = NAMES("listen", "proxy_protocol", "memory"); *setting; setting++)
		if (!ps_config_keeps(section, old, *setting, error))
			return false;
	return ps_config_keeps_presence(section, old, "tls", error);
}

bool server_config_can_follow(const struct config *config, const struct config *old, struct penstock_error *error)
{
	bool can_follow = ps_config_keeps(config->root, old->root, "workers", error);
	for (unsigned kind = 0; can_follow && kind < LISTENER_KINDS; kind++)
		can_follow = keeps_listener(config->root, old->root, listener_types[kind].section, error);
	return can_follow;
}

/* It is not an error, since programs that embed the same rules may name attributes of their own. */
static void warn_of_absent_attributes(const struct penstock_rules *rules)
{
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++)
		if (!attribute_is_in_head(inputs[i]) && !attribute_is_claim_or_body_field(inputs[i]))
			LOG_WARNING("the rules read `%s`, which no HTTP request has. Did you mean header.%s?",
			            inputs[i].bytes, inputs[i].bytes);
}

bool server_config_start(struct config *config, const struct config *old, struct penstock_error *error)
{
	struct server_config *own = server_config_of(config);
	const struct server_settings *settings = &own->settings;
	const struct access_log_settings *log = &settings->gateway.access_log;
	own->gateway = (struct gateway_shared){ .settings = &settings->gateway,
		                                .pages = &settings->pages,
		                                .cors = settings->cors,
		                                .jwt = settings->jwt,
		                                .access_log = log->path ? &own->access_log : NULL };
	if (!settings->service.has_endpoints)
		warn_of_absent_attributes(config->rules);
	return (!log->path ||
	        succeeds(error, access_log_open(&own->access_log, log), "open the access log", log->path)) &&
	       succeeds(error, jwt_start(settings->jwt, old ? server_config_of(old)->settings.jwt : NULL), "start",
	                "fetching the JWKS");
}

void server_config_free(struct config *config)
{
	struct server_config *own = server_config_of(config);
	ps_log_file_close(own->access_log.file);
	free_settings(&own->settings);
}
