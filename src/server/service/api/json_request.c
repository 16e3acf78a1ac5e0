/* JSON bodies become calls. A body with any fault in its form is refused whole, before anything is charged. */
#include <stdarg.h>
#include <stdio.h>

#include "http/problem.h"
#include "server/service/api/request.h"
#include "util/json_reader.h"
#include "util/text.h"

#define BATCH_MAX 1000
#define ATTRIBUTE_PREFIX TEXT("attributes.")

struct body_parser {
	struct api_request *request;
	struct call *call;
	struct completion completion;
	size_t item;   /* in a batch, from 1 */
	unsigned seen; /* a bit for each field */
};

enum body_member {
	MEMBER_COST,
	MEMBER_HOLD,
	MEMBER_RECEIPT,
	MEMBER_IDEMPOTENCY_KEY,
	MEMBER_OUTCOME,
	MEMBER_DURATION,
	MEMBER_ATTRIBUTES,
	MEMBER_UNKNOWN,
};

static const char *const member_names[] = { "cost",    "hold",     "receipt",   "idempotency_key",
	                                    "outcome", "duration", "attributes" };

__attribute__((format(printf, 2, 3))) static void fail(struct body_parser *parser, const char *format, ...)
{
	char *problem = parser->request->problem;
	const size_t size = sizeof(parser->request->problem);
	if (*problem)
		return;
	const size_t start = parser->item ? (size_t)snprintf(problem, size, "Item %zu: ", parser->item) : 0;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(problem + start, size - start, format, arguments);
	va_end(arguments);
}

static void fail_member(struct body_parser *parser, struct penstock_text name, const char *problem)
{
	if (problem)
		fail(parser, "'%.*s' %s.", (int)(name.length < 60 ? name.length : 60), name.bytes, problem);
}

static bool is_attribute(struct penstock_text name)
{
	return name.length >= ATTRIBUTE_PREFIX.length &&
	       !memcmp(name.bytes, ATTRIBUTE_PREFIX.bytes, ATTRIBUTE_PREFIX.length);
}

/* A null stands for a field that is left out, except that a cost which went missing must not pass for 1.
 * Returns: MEMBER_UNKNOWN if there is nothing to do. */
static enum body_member member_of(struct body_parser *parser, struct penstock_text name, struct penstock_text value,
                                  unsigned allowed)
{
	enum body_member field = 0;
	while (field < MEMBER_UNKNOWN && !text_equal(name, penstock_text(member_names[field])))
		field++;
	if (!(allowed >> field & 1))
		fail_member(parser, name, "is not a field of this call");
	else if (!value.bytes)
		fail_member(parser, name, field == MEMBER_COST ? "is null" : NULL);
	else if (field == MEMBER_ATTRIBUTES)
		fail_member(parser, name, "must be an object");
	else if (parser->seen >> field & 1)
		fail_member(parser, name, "is given twice");
	else {
		parser->seen |= 1U << field;
		return field;
	}
	return MEMBER_UNKNOWN;
}

static bool read_flag(struct body_parser *parser, struct penstock_text name, struct penstock_text value)
{
	const bool is_set = text_equal(value, penstock_text("true"));
	fail_member(parser, name, is_set || text_equal(value, penstock_text("false")) ? NULL : "must be true or false");
	return is_set;
}

static const char *key_problem(struct penstock_text key)
{
	return key.length && key.length <= IDEMPOTENCY_KEY_MAX ? NULL : "must be 1 to 255 bytes long";
}

static void visit_check(void *context, struct penstock_text whole_name, struct penstock_text value)
{
	struct body_parser *parser = context;
	struct call *call = parser->call;
	const struct penstock_text name = whole_name;
	if (is_attribute(name)) {
		struct penstock_attribute attribute = { text_from(whole_name, ATTRIBUTE_PREFIX.length), value };
		if (call->job.request.attribute_count == CALL_ATTRIBUTES_MAX) {
			fail(parser, "A request can have %d attributes at most.", CALL_ATTRIBUTES_MAX);
		} else if (value.bytes) {
			attribute.name.bytes = ps_arena_copy(&call->arena, attribute.name);
			attributes_append(&parser->request->api->attributes, &attribute, 1, &call->job.request);
		}
		return;
	}
	const enum body_member field = member_of(parser, name, value,
	                                         1 << MEMBER_COST | 1 << MEMBER_HOLD | 1 << MEMBER_RECEIPT |
	                                                 1 << MEMBER_IDEMPOTENCY_KEY | 1 << MEMBER_ATTRIBUTES);
	if (field == MEMBER_COST) {
		fail_member(parser, name, penstock_request_set_cost(&call->job.request, value));
	} else if (field == MEMBER_HOLD) {
		call->holds = read_flag(parser, name, value);
	} else if (field == MEMBER_RECEIPT) {
		call->receipt_policy = read_flag(parser, name, value) ? RECEIPT_ALWAYS : RECEIPT_IF_NEEDED;
	} else if (field == MEMBER_IDEMPOTENCY_KEY) {
		call->idempotency_key = value;
		fail_member(parser, name, key_problem(call->idempotency_key));
	}
}

static void flatten(struct body_parser *parser, struct penstock_text text, json_visitor *visit)
{
	struct buffer *body = &parser->request->body;
	const size_t start = (size_t)(text.bytes - body->bytes);
	size_t offset;
	const char *problem = ps_json_flatten(body->bytes + start, text.length, visit, parser, &offset);
	if (!problem)
		return;
	parser->request->problem[0] = '\0';
	fail(parser, "At byte %zu, %s.", start + offset + 1, problem);
}

/* The header's key covers a whole batch, so each item adds its number. */
static void use_header_key(struct body_parser *parser, struct penstock_text key)
{
	char *own = ps_arena_take(&parser->call->arena, key.length + 1 + sizeof(parser->item));
	if (!own)
		return;
	memcpy(own, key.bytes, key.length);
	own[key.length] = '\0';
	memcpy(own + key.length + 1, &parser->item, sizeof(parser->item));
	parser->call->idempotency_key =
	        (struct penstock_text){ own, key.length + (parser->item ? 1 + sizeof(parser->item) : 0) };
}

/* Returns: false if memory is short. */
static bool read_check(struct api_request *request, struct penstock_text text, size_t item,
                       const struct http_field *key)
{
	struct buffer *gathered = &request->api->attributes;
	struct call *call = api_request_add_call(request);
	if (!call)
		return false;
	struct body_parser parser;
	parser.request = request;
	parser.call = call;
	parser.item = item;
	parser.seen = 0;
	call->holds = true;
	call->receipt_policy = RECEIPT_IF_NEEDED;
	buffer_clear(gathered);
	if (key)
		use_header_key(&parser, key->value);
	flatten(&parser, text, visit_check);
	struct penstock_attribute *attributes = ps_call_attributes(call, call->job.request.attribute_count);
	if (attributes && gathered->length)
		memcpy(attributes, gathered->bytes, gathered->length);
	return !call->arena.exhausted && !gathered->failed;
}

/* Returns: the text up to the first comma that is not inside a value. The JSON reader finds its faults. */
static struct penstock_text cut_item(struct penstock_text *rest)
{
	size_t length = 0, depth = 0;
	for (bool is_quoted = false; length < rest->length; length++) {
		const char byte = rest->bytes[length];
		if (is_quoted && byte == '\\' && length + 1 < rest->length)
			length++;
		else if (byte == '"')
			is_quoted = !is_quoted;
		else if (!is_quoted && (byte == '{' || byte == '['))
			depth++;
		else if (!is_quoted && depth && (byte == '}' || byte == ']'))
			depth--;
		else if (!is_quoted && !depth && byte == ',')
			break;
	}
	const struct penstock_text item = { rest->bytes, length };
	*rest = text_from(*rest, length);
	return item;
}

static bool read_batch(struct api_request *request, struct penstock_text text, const struct http_field *key)
{
	struct body_parser whole = { .request = request };
	if (text.length < 2 || text.bytes[text.length - 1] != ']') {
		fail(&whole, "The batch does not end with ].");
		return true;
	}
	struct penstock_text rest = text_trim((struct penstock_text){ text.bytes + 1, text.length - 2 });
	for (size_t item = 1; rest.length && !*request->problem; item++) {
		rest = text_from(rest, item > 1);
		if (item > BATCH_MAX)
			fail(&whole, "A batch can have %d items at most.", BATCH_MAX);
		else if (!read_check(request, cut_item(&rest), item, key))
			return false;
	}
	return true;
}

/* Without outer space, or the BOM that Windows tools put first. */
static struct penstock_text body_text(const struct api_request *request)
{
	const struct penstock_text body = buffer_text(&request->body);
	const bool has_mark = body.length >= 3 && !memcmp(body.bytes, "\xef\xbb\xbf", 3);
	return text_trim(text_from(body, has_mark ? 3 : 0));
}

/* Returns: whether it has been refused. */
static bool refuse_if_faulty(struct api_request *request, bool has_memory)
{
	if (has_memory && !*request->problem)
		return false;
	ps_calls_release(&request->calls);
	exchange_fail(&request->exchange, has_memory ? 400 : 503, has_memory ? request->problem : "Memory ran out.");
	return true;
}

void api_start_check(struct api_request *request)
{
	const struct penstock_text text = body_text(request);
	const struct http_field *key = http_head_find(&request->exchange.request, TEXT("Idempotency-Key"), NULL);
	if (key && key_problem(key->value))
		fail_member(&(struct body_parser){ .request = request }, key->name, key_problem(key->value));
	if (!text.length)
		fail(&(struct body_parser){ .request = request }, "The request needs a JSON body.");
	if (refuse_if_faulty(request, true))
		return;
	request->is_batch = *text.bytes == '[';
	if (refuse_if_faulty(request,
	                     request->is_batch ? read_batch(request, text, key) : read_check(request, text, 0, key)))
		return;
	ps_calls_submit(&request->calls, request->calls.next);
	api_request_await(request);
}

static void visit_completion(void *context, struct penstock_text whole_name, struct penstock_text text)
{
	struct body_parser *parser = context;
	struct completion *completion = &parser->completion;
	const struct penstock_text name = whole_name, value = text;
	const enum api_route route = parser->request->route;
	if (route == ROUTE_SETTLE && is_attribute(name)) {
		parser->seen |= 1 << MEMBER_ATTRIBUTES;
		fail_member(parser, name,
		            value.bytes ? ps_completion_add_amount(completion, text_from(name, ATTRIBUTE_PREFIX.length),
		                                                   value)
		                        : "is null");
		return;
	}
	const unsigned allowed = 1U << MEMBER_RECEIPT | 1U << MEMBER_OUTCOME | 1U << MEMBER_DURATION |
	                         (route == ROUTE_SETTLE ? 1U << MEMBER_COST | 1U << MEMBER_ATTRIBUTES : 0);
	const enum body_member field = member_of(parser, name, text, allowed);
	if (field == MEMBER_RECEIPT)
		fail_member(parser, name, ps_completion_set_receipt(completion, value));
	else if (field == MEMBER_COST)
		fail_member(parser, name, ps_completion_set_cost(completion, value));
	else if (field == MEMBER_OUTCOME)
		fail_member(parser, name, ps_completion_set_outcome(completion, value));
	else if (field == MEMBER_DURATION)
		fail_member(parser, name, ps_parse_seconds(text, &completion->duration_ns));
}

void api_start_completion(struct api_request *request)
{
	struct body_parser parser = { .request = request, .completion.is_free = request->route == ROUTE_REFUND };
	if (request->body.length)
		flatten(&parser, body_text(request), visit_completion);
	if (!(parser.seen & 1 << MEMBER_RECEIPT))
		fail(&parser, "'receipt' is missing.");
	if (request->route == ROUTE_SETTLE && !(parser.seen & (1 << MEMBER_COST | 1 << MEMBER_ATTRIBUTES)))
		fail(&parser, "'cost' is missing.");
	if (request->route == ROUTE_REPORT && !(parser.seen & 1 << MEMBER_OUTCOME))
		fail(&parser, "'outcome' is missing.");
	struct call *call = api_request_add_call(request);
	if (refuse_if_faulty(request, call))
		return;
	ps_call_end_receipt(call, &parser.completion);
	api_request_await(request);
}
