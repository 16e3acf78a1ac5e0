#include "server/settings.h"

#include "node/persist/state_path.h"
#include "penstock/redis.h"
#include "server/server.h"

static bool read_worker_count(size_t *count, const struct yaml_node *node, struct penstock_error *error)
{
	uint64_t value = uv_available_parallelism();
	if (!ps_yaml_integer(node, 1, WORKERS_MAX, &value, error))
		return false;
	*count = value < WORKERS_MAX ? value : WORKERS_MAX;
	return true;
}

bool server_settings_read(struct server_settings *settings, const struct penstock_rules *rules,
                          struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(rules);
	const struct yaml_node *gateway = ps_yaml_get(root, "gateway");
	const struct yaml_node *admin = ps_yaml_get(root, "admin");
	/* Without a gateway, a program that embeds the rules may supply jwt.* attributes itself. */
	const bool verifies_tokens = gateway || ps_yaml_get(root, "jwt");
	*settings = (struct server_settings){ .has_gateway = gateway,
		                              .has_admin = admin,
		                              .gateway.drain_timeout_ns = DRAIN_TIMEOUT_NS };
	char state_path[PATH_MAX];
	return state_path_read(rules, state_path, error) &&
	       read_worker_count(&settings->worker_count, ps_yaml_get(root, "workers"), error) &&
	       (!gateway || gateway_settings_read(&settings->gateway, gateway, rules, error)) &&
	       (!admin || admin_settings_read(&settings->admin, admin, rules, error)) &&
	       service_settings_read(&settings->service, rules, error) &&
	       cors_read(ps_yaml_get(root, "cors"), &settings->cors, error) &&
	       (!verifies_tokens || jwt_read(root, rules, &settings->jwt, error));
}

void server_settings_free(struct server_settings *settings)
{
	gateway_settings_free(&settings->gateway);
	admin_settings_free(&settings->admin);
	service_settings_free(&settings->service);
	cors_free(settings->cors);
	jwt_free(settings->jwt);
}

bool server_check(const struct penstock_rules *rules, struct penstock_error *error)
{
	struct server_settings settings;
	const bool is_valid = server_settings_read(&settings, rules, error);
	server_settings_free(&settings);
	return is_valid && !penstock_redis_check(rules, error);
}
