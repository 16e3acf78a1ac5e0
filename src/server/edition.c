#include "server/edition.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>

#include "penstock/redis.h"
#include "server/base/failure.h"
#include "server/base/log.h"
#include "util/clock.h"

static int read_rules(struct edition *edition, const char *path, struct penstock_error *error)
{
	char *bytes;
	size_t length;
	int code = ps_document_read(path, &bytes, &length, error);
	if (code)
		return code;
	unsigned char digest[crypto_hash_sha256_BYTES];
	crypto_hash_sha256(digest, (const unsigned char *)bytes, length);
	sodium_bin2hex(edition->version, sizeof(edition->version), digest, EDITION_VERSION_SIZE / 2);
	edition->read_ns = system_unix_ns();
	code = penstock_rules_parse((struct penstock_text){ bytes, length }, path, &edition->rules, error);
	free(bytes);
	return code;
}

static bool read_settings(struct edition *edition, struct penstock_error *error)
{
	return server_settings_read(&edition->settings, edition->rules, error) &&
	       !penstock_redis_check(edition->rules, error) &&
	       (edition->settings.has_gateway || edition->settings.service.has_doors ||
	        ps_node_fail(ps_rules_root(edition->rules), error,
	                     "there is nothing to serve: add a section such as "
	                     "gateway: {listen: 127.0.0.1:8080, upstream: http://127.0.0.1:3000}, "
	                     "or api: {listen: 127.0.0.1:8081}"));
}

int edition_read(const char *path, struct edition **edition, struct penstock_error *error)
{
	struct edition *made = calloc(1, sizeof(*made));
	if (!made) {
		ps_out_of_memory(error);
		return -ENOMEM;
	}
	int code = read_rules(made, path, error);
	if (!code && !read_settings(made, error))
		code = -EINVAL;
	if (code)
		edition_free(made);
	else
		*edition = made;
	return code;
}

static bool same_nodes(const struct node *first, const struct node *second)
{
	if (!first || !second)
		return first == second;
	if (first->kind != second->kind || first->count != second->count)
		return false;
	for (uint32_t i = 0; i < first->count; i++) {
		const struct node *item = &first->items[i];
		if (!same_nodes(item, first->kind == NODE_MAP ? ps_node_get(second, item->name) : &second->items[i]))
			return false;
	}
	return first->kind != NODE_TEXT || !strcmp(first->text, second->text);
}

static bool needs_restart(const struct node *parent, const char *name, struct penstock_error *error)
{
	const struct node *node = ps_node_get(parent, name);
	return ps_node_fail_name(node ? node : parent, error, "a change to `%s%s%s` takes a restart",
	                         parent->name ? parent->name : "", parent->name ? "." : "", name);
}

/* Open connections have their layers for good, though a certificate may change. */
static bool keeps_listener(const struct node *root, const struct node *old_root, const char *name,
                           struct penstock_error *error)
{
	const struct node *section = ps_node_get(root, name), *old = ps_node_get(old_root, name);
	if (!section != !old)
		return needs_restart(root, name, error);
	if (!section)
		return true;
	for (const char *const *setting = NAMES("listen", "proxy_protocol", "memory"); *setting; setting++)
		if (!same_nodes(ps_node_get(section, *setting), ps_node_get(old, *setting)))
			return needs_restart(section, *setting, error);
	return !ps_node_get(section, "tls") == !ps_node_get(old, "tls") || needs_restart(section, "tls", error);
}

bool edition_can_follow(const struct edition *edition, const struct edition *old, struct penstock_error *error)
{
	const struct node *root = ps_rules_root(edition->rules), *old_root = ps_rules_root(old->rules);
	for (const char *const *name = NAMES("workers", "redis", "state_file"); *name; name++)
		if (!same_nodes(ps_node_get(root, *name), ps_node_get(old_root, *name)))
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

bool edition_start(struct edition *edition, const struct edition *old, struct penstock_error *error)
{
	const struct server_settings *settings = &edition->settings;
	const struct access_log_settings *log = &settings->gateway.access_log;
	edition->gateway = (struct gateway_shared){ .settings = &settings->gateway,
		                                    .cors = settings->cors,
		                                    .jwt = settings->jwt,
		                                    .access_log = log->path ? &edition->access_log : NULL };
	if (!settings->service.has_doors)
		warn_of_absent_attributes(edition->rules);
	return (!log->path ||
	        succeeds(error, access_log_open(&edition->access_log, log), "open the access log", log->path)) &&
	       succeeds(error, jwt_start(settings->jwt, old ? old->settings.jwt : NULL), "start", "fetching the JWKS");
}

void edition_free(struct edition *edition)
{
	if (!edition)
		return;
	link_remove(&edition->link);
	if (edition->gateway.access_log)
		access_log_close(edition->gateway.access_log);
	server_settings_free(&edition->settings);
	penstock_rules_free(edition->rules);
	free(edition);
}
