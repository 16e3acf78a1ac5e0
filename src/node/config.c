#include "node/config.h"

#include <sodium.h>

#include "redis/store/open.h"
#include "rules/config/rule_set.h"
#include "util/clock.h"

static int read_document(struct config *config, const char *path, struct penstock_error *error)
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
	code = ps_document_parse((struct penstock_text){ bytes, length }, path, &config->document, error);
	free(bytes);
	return code;
}

static int read_settings(struct config *config, struct penstock_error *error)
{
	const struct yaml_node *root = config->root = ps_document_root(config->document);
	int code = ps_rules_read(root, &config->rules, error);
	if (code)
		return code;
	if (!ps_state_settings_read(&config->state, root, error))
		return -EINVAL;
	const struct yaml_node *log = ps_yaml_get(root, "decision_log");
	if (log && !ps_log_path_read(log, &config->decision_log_path, error))
		return ps_is_out_of_memory(error) ? -ENOMEM : -EINVAL;
	if ((code = ps_redis_check(ps_yaml_get(root, "redis"), error)))
		return code;
	return ps_key_policy_read(&config->keys, root) ? 0 : fail_with_enomem(error);
}

int ps_config_read(const char *path, size_t size, struct config **config, struct penstock_error *error)
{
	assert(size >= sizeof(struct config));
	struct config *made = calloc(1, size);
	if (!made)
		return fail_with_enomem(error);
	int code = read_document(made, path, error);
	if (!code)
		code = read_settings(made, error);
	if (code)
		ps_config_free(made);
	else
		*config = made;
	return code;
}

void ps_config_free(struct config *config)
{
	assert(!config->generations);
	link_remove(&config->link);
	free(config->decision_log_path);
	ps_key_policy_free(&config->keys);
	penstock_rules_free(config->rules);
	ps_document_free(config->document);
	free(config);
}

static bool same_values(const struct yaml_node *first, const struct yaml_node *second)
{
	if (!first || !second)
		return first == second;
	if (first->kind != second->kind || first->count != second->count)
		return false;
	for (uint32_t i = 0; i < first->count; i++) {
		const struct yaml_node *item = &first->items[i];
		if (!same_values(item, first->kind == YAML_MAP ? ps_yaml_get(second, item->name) : &second->items[i]))
			return false;
	}
	return first->kind != YAML_TEXT || !strcmp(first->text, second->text);
}

static bool needs_restart(const struct yaml_node *map, const char *name, struct penstock_error *error)
{
	const struct yaml_node *setting = ps_yaml_get(map, name);
	return ps_yaml_fail_name(setting ? setting : map, error, "a change to `%s%s%s` takes a restart",
	                         map->name ? map->name : "", map->name ? "." : "", name);
}

bool ps_config_keeps(const struct yaml_node *map, const struct yaml_node *old_map, const char *name,
                     struct penstock_error *error)
{
	return same_values(ps_yaml_get(map, name), ps_yaml_get(old_map, name)) || needs_restart(map, name, error);
}

bool ps_config_keeps_presence(const struct yaml_node *map, const struct yaml_node *old_map, const char *name,
                              struct penstock_error *error)
{
	return !ps_yaml_get(map, name) == !ps_yaml_get(old_map, name) || needs_restart(map, name, error);
}
