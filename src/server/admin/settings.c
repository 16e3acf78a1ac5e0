#include "server/admin/settings.h"

static bool check_shown_keys(const struct node *node, struct penstock_error *error)
{
	size_t count;
	const char *text;
	for (const struct node *name = ps_node_items(node, &count); count; count--)
		if (!ps_node_text(name++, &text, error))
			return false;
	return true;
}

bool admin_settings_read(struct admin_settings *settings, const struct node *section,
                         const struct penstock_rules *rules, struct penstock_error *error)
{
	struct door *door = &settings->door;
	door->name = section->name;
	settings->unready_ns = 5 * PENSTOCK_SECOND;
	if (!ps_node_names(section, NAMES(LISTEN_SETTING_NAMES, "token", "unready_for", "show_keys"), error) ||
	    !ps_node_names(ps_node_get(section, "timeouts"), NAMES(LISTEN_TIMEOUT_NAMES), error) ||
	    !listen_settings_read(&door->listen, section, rules, error))
		return false;
	door->listen.clients.rules_read_ip = false;
	return door_read_token(door, section, error) && check_shown_keys(ps_node_get(section, "show_keys"), error) &&
	       ps_node_duration(ps_node_get(section, "unready_for"), &settings->unready_ns, error);
}

void admin_settings_free(struct admin_settings *settings)
{
	listen_settings_free(&settings->door.listen);
}
