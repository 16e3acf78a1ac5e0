#include "node/config.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "penstock/redis.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/log.h"

static int read_rules(struct config *config, const char *path, struct penstock_error *error)
{
	char *bytes;
	size_t length;
	int code = ps_document_read(path, &bytes, &length, error);
	if (code)
		return code;
	unsigned char digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256(digest, (const unsigned char *)bytes, length);
	sodium_bin2hex(config->version, sizeof(config->version), digest, CONFIG_VERSION_SIZE / 2);
	config->read_ns = system_unix_ns();
	code = penstock_rules_parse((struct penstock_text){ bytes, length }, path, &config->rules, error);
	free(bytes);
	return code;
}

static bool read_settings(struct config *config, struct penstock_error *error)
{
	return server_settings_read(&config->settings, config->rules, error) &&
	       !penstock_redis_check(config->rules, error) &&
	       (config->settings.has_gateway || config->settings.service.has_endpoints ||
	        ps_yaml_fail(ps_rules_root(config->rules), error,
	                     "there is nothing to serve: add a section such as "
	                     "gateway: {listen: 127.0.0.1:8080, upstream: http://127.0.0.1:3000}, "
	                     "or api: {listen: 127.0.0.1:8081}"));
}

int config_read(const char *path, struct config **config, struct penstock_error *error)
{
	struct config *made = calloc(1, sizeof(*made));
	if (!made) {
		ps_out_of_memory(error);
		return -ENOMEM;
	}
	int code = read_rules(made, path, error);
	if (!code && !read_settings(made, error))
		code = -EINVAL;
	if (code)
		config_free(made);
	else
		*config = made;
	return code;
}

static bool same_nodes(const struct yaml_node *first, const struct yaml_node *second)
{
	if (!first || !second)
		return first == second;
	if (first->kind != second->kind || first->count != second->count)
		return false;
	for (uint32_t i = 0; i < first->count; i++) {
		const struct yaml_node *item = &first->items[i];
		if (!same_nodes(item, first->kind == YAML_MAP ? ps_yaml_get(second, item->name) : &second->items[i]))
			return false;
	}
	return first->kind != YAML_TEXT || !strcmp(first->text, second->text);
}

static bool needs_restart(const struct yaml_node *parent, const char *name, struct penstock_error *error)
{
	const struct yaml_node *node = ps_yaml_get(parent, name);
	return ps_yaml_fail_name(node ? node : parent, error, "a change to `%s%s%s` takes a restart",
	                         parent->name ? parent->name : "", parent->name ? "." : "", name);
}

/* Open connections have their layers for good, though a certificate may change. */
static bool keeps_listener(const struct yaml_node *root, const struct yaml_node *old_root, const char *name,
                           struct penstock_error *error)
{
	const struct yaml_node *section = ps_yaml_get(root, name), *old = ps_yaml_get(old_root, name);
	if (!section != !old)
		return needs_restart(root, name, error);
	if (!section)
		return true;
	for (const char *const *setting = NAMES("listen", "proxy_protocol", "memory"); *setting; setting++)
		if (!same_nodes(ps_yaml_get(section, *setting), ps_yaml_get(old, *setting)))
			return needs_restart(section, *setting, error);
	return !ps_yaml_get(section, "tls") == !ps_yaml_get(old, "tls") || needs_restart(section, "tls", error);
}

bool config_can_follow(const struct config *config, const struct config *old, struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(config->rules), *old_root = ps_rules_root(old->rules);
	for (const char *const *name = NAMES("workers", "redis", "state_file"); *name; name++)
		if (!same_nodes(ps_yaml_get(root, *name), ps_yaml_get(old_root, *name)))
			return needs_restart(root, *name, error);
	for (const char *const *name = NAMES("gateway", "api", "resp", "envoy", "admin"); *name; name++)
		if (!keeps_listener(root, old_root, *name, error))
			return false;
	return true;
}

/* Not an error, since programs that embed the rules may name attributes of their own. */
static void warn_of_absent_attributes(const struct penstock_rules *rules)
{
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++)
		if (!attribute_is_in_head(inputs[i]) && !attribute_is_claim_or_body_field(inputs[i]))
			LOG_WARNING("the rules read `%s`, which no HTTP request has. Did you mean header.%s?",
			            inputs[i].bytes, inputs[i].bytes);
}

bool config_start(struct config *config, const struct config *old, struct penstock_error *error)
{
	const struct server_settings *settings = &config->settings;
	const struct access_log_settings *log = &settings->gateway.access_log;
	config->gateway = (struct gateway_shared){ .settings = &settings->gateway,
		                                   .cors = settings->cors,
		                                   .jwt = settings->jwt,
		                                   .access_log = log->path ? &config->access_log : NULL };
	if (!settings->service.has_endpoints)
		warn_of_absent_attributes(config->rules);
	return (!log->path ||
	        succeeds(error, access_log_open(&config->access_log, log), "open the access log", log->path)) &&
	       succeeds(error, jwt_start(settings->jwt, old ? old->settings.jwt : NULL), "start", "fetching the JWKS");
}

void config_free(struct config *config)
{
	if (!config)
		return;
	link_remove(&config->link);
	if (config->gateway.access_log)
		access_log_close(config->gateway.access_log);
	server_settings_free(&config->settings);
	penstock_rules_free(config->rules);
	free(config);
}
