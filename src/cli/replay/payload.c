#include "cli/replay/payload.h"

#include "rules/config/statuses.h"
#include "rules/value/quantity.h"
#include "util/arithmetic.h"

/* A payload is a sequence of values: each one's field, its length and its bytes. The field and the length each take one
 * byte, or this marker and four more. */
#define LONG_NUMBER UINT8_MAX

static size_t number_bytes(size_t number)
{
	return number < LONG_NUMBER ? 1 : 1 + sizeof(uint32_t);
}

static char *put_number(char *out, size_t number)
{
	*out++ = (char)least(number, LONG_NUMBER);
	return number < LONG_NUMBER ? out : mempcpy(out, &(uint32_t){ (uint32_t)number }, sizeof(uint32_t));
}

static size_t take_number(const char **at)
{
	uint32_t number = (unsigned char)*(*at)++;
	if (number == LONG_NUMBER) {
		memcpy(&number, *at, sizeof number);
		*at += sizeof number;
	}
	return number;
}

static struct field_value take_value(const char **at)
{
	struct field_value value = { .field = take_number(at) };
	value.text.length = take_number(at);
	value.text.bytes = *at;
	*at += value.text.length;
	return value;
}

/* An empty value is an attribute that the request lacks. An empty cost is kept, as it must not pass for 1. */
static bool is_kept(const struct traffic_fields *fields, const struct field_value *value)
{
	return value->field == fields->cost ||
	       (value->text.length && (value->field < fields->attribute_count || value->field != fields->time));
}

bool payload_pack(struct reorder *reorder, const struct traffic_fields *fields, const struct traffic_record *record)
{
	const struct field_value *end = record->values + record->count;
	size_t size = 0;
	for (const struct field_value *value = record->values; value < end; value++)
		if (is_kept(fields, value))
			size += number_bytes(value->field) + number_bytes(value->text.length) + value->text.length;
	char *out = reorder_add(reorder, record->time_ns, record->line, size);
	for (const struct field_value *value = record->values; out && value < end; value++)
		if (is_kept(fields, value))
			out = mempcpy(put_number(put_number(out, value->field), value->text.length), value->text.bytes,
			              value->text.length);
	return out;
}

/* Returns: NULL, or what is wrong with the value. */
static const char *read_result(const struct traffic_fields *fields, struct field_value value,
                               struct recorded_result *recorded)
{
	if (text_is(text_trim(value.text), "-"))
		return NULL;
	if (value.field == fields->verdict)
		recorded->was_refused = text_is_one_of(value.text, NAMES("deny", "never", "unavailable"));
	if (value.field == fields->status && !ps_parse_status(value.text, &recorded->status))
		return "is not an HTTP status";
	return value.field == fields->duration ? ps_parse_seconds(value.text, &recorded->duration_ns) : NULL;
}

const char *payload_unpack(const struct traffic_fields *fields, const struct packed_request *packed,
                           struct penstock_attribute *attributes, struct penstock_request *request,
                           struct recorded_result *recorded, struct field_value *bad_value)
{
	const char *at = packed->payload, *end = (const char *)packed + packed->size, *problem = NULL;
	struct field_value value = { 0 };
	request->attributes = attributes;
	*recorded = (struct recorded_result){ 0 };
	for (bool has_cost = false; at < end && !problem;) {
		value = take_value(&at);
		if (value.field < fields->attribute_count)
			*attributes++ = (struct penstock_attribute){ fields->names[value.field], value.text };
		if (value.field == fields->cost) {
			problem = has_cost ? "is its second" : penstock_request_set_cost(request, value.text);
			has_cost = true;
		} else if (fields->status != FIELD_UNUSED) {
			problem = read_result(fields, value, recorded);
		}
	}
	request->attribute_count = (size_t)(attributes - request->attributes);
	*bad_value = value;
	return problem;
}

struct penstock_text payload_find(const struct packed_request *packed, size_t field)
{
	for (const char *at = packed->payload; at < (const char *)packed + packed->size;) {
		const struct field_value value = take_value(&at);
		if (value.field == field)
			return value.text;
	}
	return TEXT("");
}
