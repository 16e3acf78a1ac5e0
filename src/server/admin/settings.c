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
	settings->unready_ns = 5 * PENSTOCK_SECOND;
	return endpoint_read(&settings->endpoint, section,
	                     NAMES(LISTEN_SETTING_NAMES, "token", "unready_for", "show_keys"), rules, error) &&
	       check_shown_keys(ps_yaml_get(section, "show_keys"), error) &&
	       ps_yaml_duration(ps_yaml_get(section, "unready_for"), &settings->unready_ns, error);
}
