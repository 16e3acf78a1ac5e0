#include "rules/body/reader.h"

#include <stdlib.h>

#include "util/json_reader.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct body_reader *ps_body_reader_new(const struct penstock_text *inputs, size_t count, const char *prefix)
{
	struct body_reader *reader = calloc(1, sizeof(*reader) + count * sizeof(*reader->fields));
	if (!reader)
		return NULL;
	const size_t skipped = strlen(prefix);
	for (size_t i = 0; i < count; i++)
		if (inputs[i].length > skipped && text_starts(inputs[i], prefix))
			reader->fields[reader->field_count++] =
			        (struct body_field){ .attribute = inputs[i], .path = text_from(inputs[i], skipped) };
	reader->attributes = calloc(reader->field_count + BODY_VALUES_MAX, sizeof(*reader->attributes));
	reader->numbers = calloc(reader->field_count + BODY_VALUES_MAX, sizeof(*reader->numbers));
	if (reader->attributes && reader->numbers)
		return reader;
	ps_body_reader_free(reader);
	return NULL;
}

void ps_body_reader_free(struct body_reader *reader)
{
	if (!reader)
		return;
	free(reader->attributes);
	free(reader->numbers);
	ps_buffer_free(&reader->copy);
	free(reader);
}

/* Reset the reader for a new body. Returns: room for a copy of `length` bytes, or NULL. */
static char *start(struct body_reader *reader, size_t length)
{
	reader->result = (struct body_result){ .attributes = reader->attributes };
	reader->ascii_only = false;
	for (struct body_field *field = reader->fields; field < reader->fields + reader->field_count; field++)
		*field = (struct body_field){ .attribute = field->attribute, .path = field->path };
	buffer_rewind(&reader->copy);
	char *room = buffer_open(&reader->copy, length + 1);
	if (!room)
		ps_body_refuse(reader, 503, "The server is short of memory.");
	return room;
}

/* Returns: the copy. *room moves past it. */
static struct penstock_text copy_to(char **room, struct penstock_text text)
{
	const struct penstock_text copy = { *room, text.length };
	if (text.length)
		*room = mempcpy(*room, text.bytes, text.length);
	return copy;
}

/* A string's value starts just after its opening quote, which tells "1" from 1. */
static void visit(void *reader, struct penstock_text name, struct penstock_text value)
{
	const bool is_number = value.bytes && value.bytes[-1] != '"' && (*value.bytes == '-' || is_digit(*value.bytes));
	ps_body_add_field(reader, name, value, is_number);
}

static void read_json(struct body_reader *reader, struct penstock_text json)
{
	size_t offset;
	if (ps_json_pick((char *)json.bytes, json.length, ps_body_leads_to_a_field, visit, reader, &offset))
		ps_body_refuse(reader, 400, "The body must be one well-formed JSON object, at most 64 levels deep.");
}

static bool is_json(struct penstock_text type)
{
	return text_is(type, "application/json") || text_is(type, "text/json") ||
	       (text_starts(type, "application/") && text_drop_suffix(&type, "+json"));
}

static void read_by_type(struct body_reader *reader, struct penstock_text content_type, struct penstock_text bytes)
{
	struct penstock_text type;
	struct header_parameter charset = { .name = "charset" }, boundary = { .name = "boundary" };
	if (!ps_body_parameters(content_type, &type, PARAMETERS(&charset, &boundary))) {
		ps_body_refuse(reader, 400, "The Content-Type is malformed.");
		return;
	}
	if (!ps_body_accept_charset(reader, charset.value))
		return;
	if (text_starts(bytes, BYTE_ORDER_MARK))
		bytes = text_from(bytes, strlen(BYTE_ORDER_MARK));
	reader->source = is_json(type) ? SOURCE_JSON : SOURCE_FORM;
	if (reader->source == SOURCE_JSON)
		read_json(reader, bytes);
	else if (text_is(type, "application/x-www-form-urlencoded"))
		ps_body_read_form(reader, bytes);
	else if (text_is(type, "multipart/form-data"))
		ps_body_read_multipart(reader, bytes, boundary.value);
	else
		ps_body_refuse(reader, 415, "The Content-Type of this request must be JSON or a form.");
}

struct body_result ps_body_read(struct body_reader *reader, const struct body *body)
{
	char *room = start(reader, body->content_type.length + body->query.length + body->bytes.length);
	if (!room)
		return reader->result;
	const struct penstock_text type = copy_to(&room, body->content_type), query = copy_to(&room, body->query);
	if (body->bytes.length)
		read_by_type(reader, type, copy_to(&room, body->bytes));
	reader->source = SOURCE_QUERY;
	ps_body_read_form(reader, query);
	return reader->result;
}

struct body_result ps_body_read_claims(struct body_reader *reader, struct penstock_text json)
{
	char *room = start(reader, json.length);
	reader->source = SOURCE_CLAIMS;
	if (room)
		read_json(reader, copy_to(&room, json));
	return reader->result;
}
