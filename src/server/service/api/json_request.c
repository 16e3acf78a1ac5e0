/* Turns the JSON body of a request into calls. If any part of a body is malformed, all of it is rejected before
 * anything is charged. */
#include <stdio.h>

#include "http/problem.h"
#include "rules/value/quantity.h"
#include "server/service/api/request.h"
#include "server/service/common/numbers.h"
#include "util/json_reader.h"

#define BATCH_MAX 1000
#define ATTRIBUTE_PREFIX TEXT("attributes.")

struct body_parser {
	struct api_request *request;
	struct call *call;             /* the check that is being read */
	struct completion *completion; /* or the completion */
	size_t item;                   /* its number in a batch, from 1; 0 outside a batch */
	unsigned seen;                 /* a bit for each of its members */
};

enum body_member {
	MEMBER_COST,
	MEMBER_HOLD,
	MEMBER_RECEIPT,
	MEMBER_IDEMPOTENCY_KEY,
	MEMBER_DETAILS,
	MEMBER_MAX_WAIT,
	MEMBER_OUTCOME,
	MEMBER_DURATION,
	MEMBER_ATTRIBUTES,
	MEMBER_UNKNOWN,
};

static const char *const member_names[] = { "cost",     "hold",    "receipt",  "idempotency_key", "details",
	                                    "max_wait", "outcome", "duration", "attributes" };

/* Only the first problem is kept. */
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

/* It does nothing if `problem` is NULL. */
static void fail_member(struct body_parser *parser, struct penstock_text name, const char *problem)
{
	if (problem)
		fail(parser, "'%.*s' %s.", (int)least(name.length, 60), name.bytes, problem);
}

static bool is_attribute(struct penstock_text name)
{
	return name.length >= ATTRIBUTE_PREFIX.length &&
	       !memcmp(name.bytes, ATTRIBUTE_PREFIX.bytes, ATTRIBUTE_PREFIX.length);
}

/* A member that is null counts as absent, except for the cost: one that the caller has lost must not become 1.
 * allowed: a bit for each member that the call takes. Returns: MEMBER_UNKNOWN if there is no value to read. */
static enum body_member member_of(struct body_parser *parser, struct penstock_text name, struct penstock_text value,
                                  unsigned allowed)
{
	enum body_member member = 0;
	while (member < MEMBER_UNKNOWN && !text_equal(name, penstock_text(member_names[member])))
		member++;
	if (!(allowed >> member & 1))
		fail_member(parser, name, "is not a field of this call");
	else if (!value.bytes)
		fail_member(parser, name, member == MEMBER_COST ? "is null" : NULL);
	else if (member == MEMBER_ATTRIBUTES)
		fail_member(parser, name, "must be an object");
	else if (parser->seen >> member & 1)
		fail_member(parser, name, "is given twice");
	else {
		parser->seen |= 1U << member;
		return member;
	}
	return MEMBER_UNKNOWN;
}

static bool read_flag(struct body_parser *parser, struct penstock_text name, struct penstock_text value)
{
	const bool is_set = text_equal(value, TEXT("true"));
	fail_member(parser, name, is_set || text_equal(value, TEXT("false")) ? NULL : "must be true or false");
	return is_set;
}

static const char *key_problem(struct penstock_text key)
{
	return key.length && key.length <= IDEMPOTENCY_KEY_MAX ? NULL : "must be 1 to 255 bytes long";
}

static void visit_check(void *context, struct penstock_text name, struct penstock_text value)
{
	struct body_parser *parser = context;
	struct call *call = parser->call;
	if (is_attribute(name)) {
		struct penstock_attribute attribute = { text_from(name, ATTRIBUTE_PREFIX.length), value };
		if (call->job.request.attribute_count == CALL_ATTRIBUTES_MAX) {
			fail(parser, "A request can have %d attributes at most.", CALL_ATTRIBUTES_MAX);
		} else if (value.bytes) {
			attribute.name.bytes = ps_arena_copy(&call->arena, attribute.name);
			attributes_append(&parser->request->api->attributes, &attribute, 1, &call->job.request);
		}
		return;
	}
	const enum body_member member =
	        member_of(parser, name, value,
	                  1 << MEMBER_COST | 1 << MEMBER_HOLD | 1 << MEMBER_RECEIPT | 1 << MEMBER_IDEMPOTENCY_KEY |
	                          1 << MEMBER_DETAILS | 1 << MEMBER_MAX_WAIT | 1 << MEMBER_ATTRIBUTES);
	if (member == MEMBER_COST) {
		fail_member(parser, name, penstock_request_set_cost(&call->job.request, value));
	} else if (member == MEMBER_HOLD) {
		call->holds = read_flag(parser, name, value);
	} else if (member == MEMBER_RECEIPT) {
		call->receipt_policy = read_flag(parser, name, value) ? RECEIPT_ALWAYS : RECEIPT_IF_NEEDED;
	} else if (member == MEMBER_IDEMPOTENCY_KEY) {
		call->idempotency_key = value;
		fail_member(parser, name, key_problem(call->idempotency_key));
	} else if (member == MEMBER_DETAILS) {
		call->wants_details = read_flag(parser, name, value);
	} else if (member == MEMBER_MAX_WAIT) {
		fail_member(parser, name, read_max_wait(&call->job.request, value));
	}
}

/* Reads the object that *text starts with, and steps over it. A syntax error replaces any other problem. */
static void read_object(struct body_parser *parser, struct penstock_text *text, json_visitor *visit)
{
	struct buffer *body = &parser->request->body;
	const size_t start = (size_t)(text->bytes - body->bytes);
	size_t offset;
	const char *problem = (parser->item ? ps_json_flatten_item : ps_json_flatten)(body->bytes + start, text->length,
	                                                                              visit, parser, &offset);
	*text = text_from(*text, offset);
	if (!problem)
		return;
	parser->request->problem[0] = '\0';
	fail(parser, "At byte %zu, %s.", start + offset + 1, problem);
}

/* The key in the Idempotency-Key header covers a whole batch, so each item adds a NUL and its number to it. */
static void use_header_key(struct body_parser *parser, struct penstock_text key)
{
	char *bytes = ps_arena_take(&parser->call->arena, key.length + 1 + sizeof(uint64_t));
	if (!bytes)
		return;
	char *end = put_text(bytes, key);
	if (parser->item)
		end = wire_put(wire_put(end, 0, 1), parser->item, sizeof(uint64_t));
	parser->call->idempotency_key = text_between(bytes, end);
}

/* These two return false if memory is short. */
static bool read_check(struct api_request *request, struct penstock_text *text, size_t item,
                       const struct http_field *key)
{
	struct buffer *collected = &request->api->attributes;
	struct call *call = api_request_add_call(request);
	if (!call)
		return false;
	struct body_parser parser = { .request = request, .call = call, .item = item };
	call->holds = true;
	call->receipt_policy = RECEIPT_IF_NEEDED;
	buffer_clear(collected);
	if (key)
		use_header_key(&parser, key->value);
	read_object(&parser, text, visit_check);
	struct penstock_attribute *attributes = ps_call_attributes(call, call->job.request.attribute_count);
	if (attributes && collected->length)
		memcpy(attributes, collected->bytes, collected->length);
	return !call->arena.exhausted && !collected->failed;
}

static bool read_batch(struct body_parser *parser, struct penstock_text text, const struct http_field *key)
{
	if (text.length < 2 || text.bytes[text.length - 1] != ']') {
		fail(parser, "The batch does not end with ].");
		return true;
	}
	struct penstock_text rest = text_trim((struct penstock_text){ text.bytes + 1, text.length - 2 });
	for (size_t item = 1; rest.length && !*parser->request->problem; item++) {
		rest = text_from(rest, item > 1); /* the comma */
		if (item > BATCH_MAX)
			fail(parser, "A batch can have %d items at most.", BATCH_MAX);
		else if (!read_check(parser->request, &rest, item, key))
			return false;
	}
	return true;
}

/* The body without the space around it, or the byte order mark that Windows tools put first. */
static struct penstock_text body_text(const struct api_request *request)
{
	const struct penstock_text body = buffer_text(&request->body);
	const bool has_bom = body.length >= 3 && !memcmp(body.bytes, "\xef\xbb\xbf", 3);
	return text_trim(text_from(body, has_bom ? 3 : 0));
}

/* Returns: whether the request has been rejected. */
static bool reject_if_invalid(struct api_request *request, bool has_memory)
{
	if (has_memory && !*request->problem)
		return false;
	ps_calls_release(&request->calls);
	exchange_fail(&request->exchange, has_memory ? 400 : 503, has_memory ? request->problem : "Memory ran out.");
	return true;
}

void api_start_check(struct api_request *request)
{
	struct body_parser parser = { .request = request };
	struct penstock_text text = body_text(request);
	const struct http_field *key = http_head_find(&request->exchange.request, TEXT("Idempotency-Key"), NULL);
	if (key)
		fail_member(&parser, key->name, key_problem(key->value));
	if (!text.length)
		fail(&parser, "The request needs a JSON body.");
	if (reject_if_invalid(request, true))
		return;
	request->is_batch = *text.bytes == '[';
	if (reject_if_invalid(request,
	                      request->is_batch ? read_batch(&parser, text, key) : read_check(request, &text, 0, key)))
		return;
	ps_calls_submit(&request->calls, request->calls.next);
	api_request_await(request);
}

static void visit_completion(void *context, struct penstock_text name, struct penstock_text value)
{
	struct body_parser *parser = context;
	struct completion *completion = parser->completion;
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
	const enum body_member member = member_of(parser, name, value, allowed);
	if (member == MEMBER_RECEIPT)
		completion->receipt = value;
	else if (member == MEMBER_COST)
		fail_member(parser, name, ps_completion_set_cost(completion, value));
	else if (member == MEMBER_OUTCOME)
		fail_member(parser, name, ps_completion_set_outcome(completion, value));
	else if (member == MEMBER_DURATION)
		fail_member(parser, name, ps_parse_seconds(value, &completion->duration_ns));
}

void api_start_completion(struct api_request *request)
{
	struct completion completion = { .is_free = request->route == ROUTE_REFUND };
	struct body_parser parser = { .request = request, .completion = &completion };
	struct penstock_text text = body_text(request);
	if (request->body.length)
		read_object(&parser, &text, visit_completion);
	if (!(parser.seen & 1 << MEMBER_RECEIPT))
		fail(&parser, "'receipt' is missing.");
	if (request->route == ROUTE_SETTLE && !(parser.seen & (1 << MEMBER_COST | 1 << MEMBER_ATTRIBUTES)))
		fail(&parser, "'cost' is missing.");
	if (request->route == ROUTE_REPORT && !(parser.seen & 1 << MEMBER_OUTCOME))
		fail(&parser, "'outcome' is missing.");
	struct call *call = api_request_add_call(request);
	if (reject_if_invalid(request, call))
		return;
	ps_call_end_receipt(call, &completion);
	api_request_await(request);
}
