#include "rules/config/statuses.h"

#include "util/text.h"

bool ps_parse_status(struct penstock_text text, unsigned *status)
{
	struct penstock_amount amount;
	if (ps_parse_amount(text, &amount) || amount.decimals || amount.units < 100 || amount.units >= STATUS_END)
		return false;
	*status = (unsigned)amount.units;
	return true;
}

static const char *add_statuses(struct statuses *set, const char *text)
{
	const bool is_class = text[0] >= '1' && text[0] <= '5' && text_is(penstock_text(text + 1), "xx");
	unsigned first = is_class ? (unsigned)(text[0] - '0') * 100 : 0;
	if (!is_class && !ps_parse_status(penstock_text(text), &first))
		return "is not a status such as 401, or a class such as 2xx";
	for (unsigned status = first; status < first + (is_class ? 100 : 1); status++)
		statuses_add(set, status);
	return NULL;
}

bool ps_yaml_statuses(const struct yaml_node *yaml, struct statuses *set, struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(yaml, &count);
	for (size_t i = 0; i < count; i++) {
		const char *text = "";
		if (!ps_yaml_text(&items[i], &text, error) || !ps_yaml_check(&items[i], add_statuses(set, text), error))
			return false;
	}
	return true;
}
