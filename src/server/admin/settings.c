#include "server/admin/settings.h"

static bool check_shown_keys(const struct yaml_node *list, struct penstock_error *error)
{
	size_t count;
	const char *text;
	for (const struct yaml_node *name = ps_yaml_items(list, &count); count; count--)
		if (!ps_yaml_text(name++, &text, error))
			return false;
	return true;
}

bool admin_settings_read(struct admin_settings *settings, const struct yaml_node *section,
                         const struct penstock_rules *rules, struct penstock_error *error)
{
	struct service_endpoint *endpoint = &settings->endpoint;
	endpoint->name = section->name;
	settings->unready_ns = 5 * PENSTOCK_SECOND;
	if (!ps_yaml_names(section, NAMES(LISTEN_SETTING_NAMES, "token", "unready_for", "show_keys"), error) ||
	    !ps_yaml_names(ps_yaml_get(section, "timeouts"), NAMES(LISTEN_TIMEOUT_NAMES), error) ||
	    !listen_settings_read(&endpoint->listen, section, rules, error))
		return false;
	endpoint->listen.clients.rules_read_ip = false;
	return endpoint_read_token(endpoint, section, error) &&
	       check_shown_keys(ps_yaml_get(section, "show_keys"), error) &&
	       ps_yaml_duration(ps_yaml_get(section, "unready_for"), &settings->unready_ns, error);
}

void admin_settings_free(struct admin_settings *settings)
{
	listen_settings_free(&settings->endpoint.listen);
}
