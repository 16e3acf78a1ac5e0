/* JSON bodies become calls. A body with any fault in its form is refused whole, before anything is charged. */
#include <stdarg.h>
#include <stdio.h>

#include "server/api/inquiry.h"
#include "server/http/problem.h"
#include "util/json_reader.h"
#include "util/text.h"

#define BATCH_MAX 1000
#define ATTRIBUTE_PREFIX TEXT("attributes.")

struct reading {
	struct inquiry *inquiry;
	struct call *call;
	struct ending ending;
	size_t item;   /* in a batch, from 1 */
	unsigned seen; /* a bit for each field */
};

enum member {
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

__attribute__((format(printf, 2, 3))) static void object(struct reading *reading, const char *format, ...)
{
	char *problem = reading->inquiry->problem;
	const size_t size = sizeof(reading->inquiry->problem);
	if (*problem)
		return;
	const size_t start = reading->item ? (size_t)snprintf(problem, size, "Item %zu: ", reading->item) : 0;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(problem + start, size - start, format, arguments);
	va_end(arguments);
}

static void object_to(struct reading *reading, struct penstock_text name, const char *problem)
{
	if (problem)
		object(reading, "'%.*s' %s.", (int)(name.length < 60 ? name.length : 60), name.bytes, problem);
}

static bool is_attribute(struct penstock_text name)
{
	return name.length >= ATTRIBUTE_PREFIX.length &&
	       !memcmp(name.bytes, ATTRIBUTE_PREFIX.bytes, ATTRIBUTE_PREFIX.length);
}

/* A null stands for a field that is left out, except that a cost which went missing must not pass for 1.
 * Returns: MEMBER_UNKNOWN if there is nothing to do. */
static enum member member_of(struct reading *reading, struct penstock_text name, struct penstock_text value,
                             unsigned allowed)
{
	enum member field = 0;
	while (field < MEMBER_UNKNOWN && !text_equal(name, penstock_text(member_names[field])))
		field++;
	if (!(allowed >> field & 1))
		object_to(reading, name, "is not a field of this call");
	else if (!value.bytes)
		object_to(reading, name, field == MEMBER_COST ? "is null" : NULL);
	else if (field == MEMBER_ATTRIBUTES)
		object_to(reading, name, "must be an object");
	else if (reading->seen >> field & 1)
		object_to(reading, name, "is given twice");
	else {
		reading->seen |= 1U << field;
		return field;
	}
	return MEMBER_UNKNOWN;
}

static bool read_flag(struct reading *reading, struct penstock_text name, struct penstock_text value)
{
	const bool is_set = text_equal(value, penstock_text("true"));
	object_to(reading, name, is_set || text_equal(value, penstock_text("false")) ? NULL : "must be true or false");
	return is_set;
}

static const char *key_problem(struct penstock_text key)
{
	return key.length && key.length <= IDEMPOTENCY_KEY_MAX ? NULL : "must be 1 to 255 bytes long";
}

static void visit_check(void *context, struct penstock_text whole_name, struct penstock_text value)
{
	struct reading *reading = context;
	struct call *call = reading->call;
	const struct penstock_text name = whole_name;
	if (is_attribute(name)) {
		struct penstock_attribute attribute = { text_from(whole_name, ATTRIBUTE_PREFIX.length), value };
		if (call->job.request.attribute_count == CALL_ATTRIBUTES_MAX) {
			object(reading, "A request can have %d attributes at most.", CALL_ATTRIBUTES_MAX);
		} else if (value.bytes) {
			attribute.name.bytes = ps_arena_copy(&call->arena, attribute.name);
			attributes_append(&reading->inquiry->api->attributes, &attribute, 1, &call->job.request);
		}
		return;
	}
	const enum member field = member_of(reading, name, value,
	                                    1 << MEMBER_COST | 1 << MEMBER_HOLD | 1 << MEMBER_RECEIPT |
	                                            1 << MEMBER_IDEMPOTENCY_KEY | 1 << MEMBER_ATTRIBUTES);
	if (field == MEMBER_COST) {
		object_to(reading, name, penstock_request_set_cost(&call->job.request, value));
	} else if (field == MEMBER_HOLD) {
		call->holds = read_flag(reading, name, value);
	} else if (field == MEMBER_RECEIPT) {
		call->wish = read_flag(reading, name, value) ? RECEIPT_ALWAYS : RECEIPT_IF_NEEDED;
	} else if (field == MEMBER_IDEMPOTENCY_KEY) {
		call->idempotency_key = value;
		object_to(reading, name, key_problem(call->idempotency_key));
	}
}

static void flatten(struct reading *reading, struct penstock_text text, json_visitor *visit)
{
	struct buffer *body = &reading->inquiry->body;
	const size_t start = (size_t)(text.bytes - body->bytes);
	size_t offset;
	const char *problem = ps_json_flatten(body->bytes + start, text.length, visit, reading, &offset);
	if (!problem)
		return;
	reading->inquiry->problem[0] = '\0';
	object(reading, "At byte %zu, %s.", start + offset + 1, problem);
}

/* The header's key covers a whole batch, so each item adds its number. */
static void use_header_key(struct reading *reading, struct penstock_text key)
{
	char *own = ps_arena_take(&reading->call->arena, key.length + 1 + sizeof(reading->item));
	if (!own)
		return;
	memcpy(own, key.bytes, key.length);
	own[key.length] = '\0';
	memcpy(own + key.length + 1, &reading->item, sizeof(reading->item));
	reading->call->idempotency_key =
	        (struct penstock_text){ own, key.length + (reading->item ? 1 + sizeof(reading->item) : 0) };
}

/* Returns: false if memory is short. */
static bool read_check(struct inquiry *inquiry, struct penstock_text text, size_t item, const struct http_field *key)
{
	struct buffer *gathered = &inquiry->api->attributes;
	struct call *call = inquiry_add_call(inquiry);
	if (!call)
		return false;
	struct reading reading;
	reading.inquiry = inquiry;
	reading.call = call;
	reading.item = item;
	reading.seen = 0;
	call->holds = true;
	call->wish = RECEIPT_IF_NEEDED;
	buffer_clear(gathered);
	if (key)
		use_header_key(&reading, key->value);
	flatten(&reading, text, visit_check);
	struct penstock_attribute *attributes = call_attributes(call, call->job.request.attribute_count);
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

static bool read_batch(struct inquiry *inquiry, struct penstock_text text, const struct http_field *key)
{
	struct reading whole = { .inquiry = inquiry };
	if (text.length < 2 || text.bytes[text.length - 1] != ']') {
		object(&whole, "The batch does not end with ].");
		return true;
	}
	struct penstock_text rest = text_trim((struct penstock_text){ text.bytes + 1, text.length - 2 });
	for (size_t item = 1; rest.length && !*inquiry->problem; item++) {
		rest = text_from(rest, item > 1);
		if (item > BATCH_MAX)
			object(&whole, "A batch can have %d items at most.", BATCH_MAX);
		else if (!read_check(inquiry, cut_item(&rest), item, key))
			return false;
	}
	return true;
}

/* Without outer space, or the BOM that Windows tools put first. */
static struct penstock_text body_text(const struct inquiry *inquiry)
{
	const struct penstock_text body = buffer_text(&inquiry->body);
	const bool has_mark = body.length >= 3 && !memcmp(body.bytes, "\xef\xbb\xbf", 3);
	return text_trim(text_from(body, has_mark ? 3 : 0));
}

/* Returns: whether it has been refused. */
static bool refuse_if_faulty(struct inquiry *inquiry, bool has_memory)
{
	if (has_memory && !*inquiry->problem)
		return false;
	calls_release(&inquiry->calls);
	exchange_fail(&inquiry->exchange, has_memory ? 400 : 503, has_memory ? inquiry->problem : "Memory ran out.");
	return true;
}

void check_start(struct inquiry *inquiry)
{
	const struct penstock_text text = body_text(inquiry);
	const struct http_field *key = http_head_find(&inquiry->exchange.request, TEXT("Idempotency-Key"), NULL);
	if (key && key_problem(key->value))
		object_to(&(struct reading){ .inquiry = inquiry }, key->name, key_problem(key->value));
	if (!text.length)
		object(&(struct reading){ .inquiry = inquiry }, "The request needs a JSON body.");
	if (refuse_if_faulty(inquiry, true))
		return;
	inquiry->is_batch = *text.bytes == '[';
	if (refuse_if_faulty(inquiry,
	                     inquiry->is_batch ? read_batch(inquiry, text, key) : read_check(inquiry, text, 0, key)))
		return;
	calls_submit(&inquiry->calls, inquiry->calls.next);
	inquiry_await(inquiry);
}

static void visit_ending(void *context, struct penstock_text whole_name, struct penstock_text text)
{
	struct reading *reading = context;
	struct ending *ending = &reading->ending;
	const struct penstock_text name = whole_name, value = text;
	const enum route route = reading->inquiry->route;
	if (route == ROUTE_SETTLE && is_attribute(name)) {
		reading->seen |= 1 << MEMBER_ATTRIBUTES;
		object_to(reading, name,
		          value.bytes ? ending_add_amount(ending, text_from(name, ATTRIBUTE_PREFIX.length), value)
		                      : "is null");
		return;
	}
	const unsigned allowed = 1U << MEMBER_RECEIPT | 1U << MEMBER_OUTCOME | 1U << MEMBER_DURATION |
	                         (route == ROUTE_SETTLE ? 1U << MEMBER_COST | 1U << MEMBER_ATTRIBUTES : 0);
	const enum member field = member_of(reading, name, text, allowed);
	if (field == MEMBER_RECEIPT)
		object_to(reading, name, ending_set_receipt(ending, value));
	else if (field == MEMBER_COST)
		object_to(reading, name, ending_set_cost(ending, value));
	else if (field == MEMBER_OUTCOME)
		object_to(reading, name, ending_set_outcome(ending, value));
	else if (field == MEMBER_DURATION)
		object_to(reading, name, ps_parse_seconds(text, &ending->duration_ns));
}

void ending_start(struct inquiry *inquiry)
{
	struct reading reading = { .inquiry = inquiry, .ending.is_free = inquiry->route == ROUTE_REFUND };
	if (inquiry->body.length)
		flatten(&reading, body_text(inquiry), visit_ending);
	if (!(reading.seen & 1 << MEMBER_RECEIPT))
		object(&reading, "'receipt' is missing.");
	if (inquiry->route == ROUTE_SETTLE && !(reading.seen & (1 << MEMBER_COST | 1 << MEMBER_ATTRIBUTES)))
		object(&reading, "'cost' is missing.");
	if (inquiry->route == ROUTE_REPORT && !(reading.seen & 1 << MEMBER_OUTCOME))
		object(&reading, "'outcome' is missing.");
	struct call *call = inquiry_add_call(inquiry);
	if (refuse_if_faulty(inquiry, call))
		return;
	call_end_receipt(call, &reading.ending);
	inquiry_await(inquiry);
}
