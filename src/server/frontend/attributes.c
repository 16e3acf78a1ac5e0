#include "server/frontend/attributes.h"

#include "rules/config/room.h"
#include "rules/match/attributes.h"
#include "server/frontend/method_scan.h"
#include "server/frontend/room_request.h"

#define HEADER_PREFIX TEXT("header.")

struct attribute_input {
	struct penstock_text name;
	enum attribute_kind kind;
	bool is_header; /* any but Host. An input that is ATTRIBUTE_PLAIN and no header is the client's certificate */
};

bool attribute_is_in_head(struct penstock_text name)
{
	return (ps_attribute_is_http(name) && !attribute_is_claim_or_body_field(name)) ||
	       text_is(name, "client_certificate");
}

static const struct attribute_input *inputs_of(const struct attribute_plan *plan, size_t *count)
{
	*count = plan->inputs.length / sizeof(struct attribute_input);
	return (const void *)plan->inputs.bytes;
}

static bool has_input(const struct attribute_plan *plan, struct penstock_text name)
{
	size_t count;
	const struct attribute_input *inputs = inputs_of(plan, &count);
	for (size_t i = 0; i < count; i++)
		if (text_equal_any_case(inputs[i].name, name))
			return true;
	return false;
}

bool attribute_plan_add(struct attribute_plan *plan, const struct penstock_text *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!attribute_is_in_head(names[i]) || penstock_attribute_source(names[i].bytes) ||
		    has_input(plan, names[i]))
			continue;
		const enum attribute_kind kind = ps_attribute_kind(names[i]);
		const struct attribute_input input = {
			names[i], kind, kind != ATTRIBUTE_HOST && text_starts_any_case(names[i], HEADER_PREFIX)
		};
		plan->reads_method |= kind == ATTRIBUTE_METHOD;
		plan->reads_host |= kind == ATTRIBUTE_HOST;
		plan->reads_path |= kind == ATTRIBUTE_PATH;
		buffer_append_bytes(&plan->inputs, &input, sizeof(input));
	}
	return !plan->inputs.failed;
}

bool attribute_plan_add_rules(struct attribute_plan *plan, const struct penstock_rules *rules)
{
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	const struct penstock_text credentials[] = { TEXT("header.authorization"), TEXT("header.cookie") };
	bool has_keys = false, has_idempotency = false;
	for (size_t i = 0; i < penstock_rules_count(rules); i++) {
		has_keys |= penstock_rules_at(rules, i)->key_count > 0;
		has_idempotency |= penstock_rules_at(rules, i)->idempotency != NULL;
		plan->has_rooms |= ps_rule_room(penstock_rules_at(rules, i)) != NULL;
	}
	return attribute_plan_add(plan, inputs, count) && (!has_keys || attribute_plan_add(plan, &TEXT("ip"), 1)) &&
	       (!has_idempotency || attribute_plan_add(plan, credentials, LENGTH_OF(credentials)));
}

void attribute_plan_free(struct attribute_plan *plan)
{
	ps_buffer_free(&plan->inputs);
}

static void add(struct buffer *attributes, struct penstock_text name, struct penstock_text value)
{
	const struct penstock_attribute attribute = { name, value };
	buffer_append_bytes(attributes, &attribute, sizeof(attribute));
}

static void add_headers(struct buffer *attributes, struct penstock_text name, const struct http_head *head)
{
	const struct penstock_text header = text_from(name, HEADER_PREFIX.length);
	for (size_t i = 0; i < head->field_count; i++)
		if (http_names_match(head->fields[i].name, header))
			add(attributes, name, head->fields[i].value);
}

void attributes_gather(struct buffer *attributes, const struct attribute_plan *plan, const struct exchange *exchange,
                       struct penstock_request *request)
{
	const struct http_head *head = &exchange->request;
	size_t count;
	const struct attribute_input *inputs = inputs_of(plan, &count);
	enum page_form polled_form = FORM_NONE;
	const bool polls = plan->has_rooms && room_read_poll(head, &polled_form);
	buffer_clear(attributes);
	for (size_t i = 0; i < count; i++) {
		const struct penstock_text name = inputs[i].name;
		if (inputs[i].kind == ATTRIBUTE_IP)
			add(attributes, name, client_address(&exchange->client));
		else if (inputs[i].kind == ATTRIBUTE_METHOD)
			add(attributes, name, polled_form ? TEXT("POST") : head->method);
		else if (inputs[i].kind == ATTRIBUTE_PATH)
			add(attributes, name, head->target);
		else if (inputs[i].is_header)
			add_headers(attributes, name, head);
		else if (inputs[i].kind == ATTRIBUTE_PLAIN && exchange->certificate)
			add(attributes, name, penstock_text(exchange->certificate));
		else if (inputs[i].kind == ATTRIBUTE_HOST && head->host.length)
			add(attributes, name, head->host);
	}
	*request = (struct penstock_request){ .from_client = true,
		                              .queues = true,
		                              .polls = polls,
		                              .returns_by_hand = plan->has_rooms && (polled_form || room_is_form(head)),
		                              .untrusted_proxy = exchange->client.untrusted_proxy };
	attributes_append(attributes, NULL, 0, request);
}

static bool is_method_override(struct penstock_text name)
{
	return http_names_match(name, TEXT("x-http-method-override")) ||
	       http_names_match(name, TEXT("x-http-method")) || http_names_match(name, TEXT("x-method-override"));
}

void attributes_add_methods(struct buffer *attributes, uint64_t methods, struct penstock_request *request)
{
	for (; methods; methods &= methods - 1)
		add(attributes, penstock_text("method"), method_name((unsigned)__builtin_ctzll(methods)));
	attributes_append(attributes, NULL, 0, request);
}

void attributes_add_other_methods(struct buffer *attributes, const struct attribute_plan *plan,
                                  const struct http_head *head, struct penstock_request *request)
{
	if (!plan->reads_method)
		return;
	struct penstock_text query = head->target;
	text_cut(&query, '?');
	uint64_t methods = methods_in_query(query);
	for (size_t i = 0; i < head->field_count; i++)
		for (struct penstock_text list = head->fields[i].value;
		     is_method_override(head->fields[i].name) && list.length;)
			methods |= method_named(text_trim_blanks(text_cut(&list, ',')));
	attributes_add_methods(attributes, methods, request);
}

bool attribute_plan_reads_field(const struct attribute_plan *plan, struct penstock_text name)
{
	size_t count;
	const struct attribute_input *inputs = inputs_of(plan, &count);
	for (size_t i = 0; i < count; i++)
		if (inputs[i].is_header && http_names_match(text_from(inputs[i].name, HEADER_PREFIX.length), name))
			return true;
	return plan->reads_method && is_method_override(name);
}

void attributes_append(struct buffer *attributes, const struct penstock_attribute *more, size_t count,
                       struct penstock_request *request)
{
	buffer_append_bytes(attributes, more, count * sizeof(*more));
	request->attributes = (const void *)attributes->bytes;
	request->attribute_count = attributes->length / sizeof(*more);
}
