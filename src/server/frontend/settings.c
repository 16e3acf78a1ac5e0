#include "server/frontend/settings.h"

bool is_http_token(struct penstock_text text)
{
	return is_plain_word(text, "!#$%&'*+-.^_`|~");
}

bool settings_read_token(const struct yaml_node *node, struct penstock_text *token, struct penstock_error *error)
{
	const char *text = NULL;
	if (!ps_yaml_text(node, &text, error))
		return false;
	if (!text)
		return true;
	*token = penstock_text(text);
	return is_http_token(*token) ||
	       ps_yaml_fail(node, error, "\"%s\" is not a name that HTTP allows: use letters, digits and -", text);
}
