#include "rules/config/statuses.h"

bool ps_parse_status(struct penstock_text text, unsigned *status)
{
	struct penstock_amount amount;
	if (ps_parse_amount(text, &amount) || amount.decimals || amount.units < 100 || amount.units >= STATUS_END)
		return false;
	*status = (unsigned)amount.units;
	return true;
}

static const char *add_statuses(struct penstock_text text, struct statuses *set)
{
	const bool is_class = text.bytes[0] >= '1' && text.bytes[0] <= '5' && text_is(text_from(text, 1), "xx");
	unsigned first = is_class ? (unsigned)(text.bytes[0] - '0') * 100 : 0;
	if (!is_class && !ps_parse_status(text, &first))
		return "is not a status such as 401, or a class such as 2xx";
	for (unsigned status = first; status < first + (is_class ? 100 : 1); status++)
		statuses_add(set, status);
	return NULL;
}

bool ps_yaml_statuses(const struct yaml_node *yaml, struct statuses *set, struct penstock_error *error)
{
	size_t count;
	for (const struct yaml_node *item = ps_yaml_items(yaml, &count); count--; item++)
		if (!YAML_READ_WITH(add_statuses, item, set, error))
			return false;
	return true;
}
