#include "node/call/completion.h"

#include "penstock/result.h"
#include "rules/value/quantity.h"

#define FIELD_BYTES 25

void ps_completion_put(struct buffer *out, const struct completion *completion)
{
	char *at = buffer_open(out, FIELD_BYTES + sizeof(completion->amounts) + completion->receipt.length);
	if (!at)
		return;
	at = wire_put(at, completion->result, 1);
	at = wire_put(at, completion->cost.decimals, 1);
	at = wire_put(at, completion->is_free, 1);
	at = wire_put(at, completion->http_status, 4);
	at = wire_put(at, completion->cost.units, 8);
	at = wire_put(at, (uint64_t)completion->duration_ns, 8);
	at = put_text(wire_put(at, completion->receipt.length, 2), completion->receipt);
	buffer_close(out, mempcpy(at, completion->amounts, sizeof(completion->amounts)));
}

bool ps_completion_take(struct wire_reader *wire, struct completion *completion)
{
	completion->result = (uint8_t)wire_take(wire, 1);
	completion->cost.decimals = (unsigned)wire_take(wire, 1);
	completion->is_free = wire_take(wire, 1);
	completion->http_status = (uint32_t)wire_take(wire, 4);
	completion->cost.units = wire_take(wire, 8);
	completion->duration_ns = (int64_t)wire_take(wire, 8);
	completion->receipt = wire_bytes(wire, wire_take(wire, 2));
	put_text(completion->amounts, wire_bytes(wire, sizeof(completion->amounts)));
	return !wire->failed;
}

const char *ps_completion_set_cost(struct completion *completion, struct penstock_text text)
{
	struct penstock_request request = { 0 };
	const char *problem = penstock_request_set_cost(&request, text);
	completion->is_free = request.look_only;
	completion->cost = request.cost;
	return problem;
}

size_t ps_completion_amounts(const struct completion *completion,
                             struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX])
{
	struct penstock_text rest = { completion->amounts, sizeof(completion->amounts) };
	size_t count = 0;
	for (; count < COMPLETION_AMOUNTS_MAX && rest.length && *rest.bytes; count++) {
		amounts[count].name = text_cut(&rest, '\0');
		amounts[count].value = text_cut(&rest, '\0');
	}
	return count;
}

const char *ps_completion_add_amount(struct completion *completion, struct penstock_text name,
                                     struct penstock_text value)
{
	struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX];
	struct penstock_amount amount;
	const size_t count = ps_completion_amounts(completion, amounts);
	const struct penstock_text *last = count ? &amounts[count - 1].value : NULL;
	const size_t used = last ? (size_t)(last->bytes - completion->amounts) + last->length + 1 : 0;
	const char *problem = ps_parse_amount(value, &amount);
	if (problem || !name.length || text_has(name, '\0'))
		return problem ? problem : "has no proper name";
	if (count == COMPLETION_AMOUNTS_MAX || used + name.length + value.length + 2 > sizeof(completion->amounts))
		return "is one too many: give only the attributes that rules take a cost from";
	memcpy(completion->amounts + used, name.bytes, name.length);
	memcpy(completion->amounts + used + name.length + 1, value.bytes, value.length);
	return NULL;
}

const char *ps_completion_set_outcome(struct completion *completion, struct penstock_text text)
{
	struct penstock_amount status;
	if (text_is(text, "success"))
		completion->result = PENSTOCK_SUCCESS;
	else if (text_is(text, "failure"))
		completion->result = PENSTOCK_FAILURE;
	else if (!ps_parse_amount(text, &status) && !status.decimals && status.units >= 100 && status.units < 600)
		completion->http_status = (uint32_t)status.units;
	else
		return "must be success, failure or an HTTP status";
	return NULL;
}
