#include "server/http/plain_head.h"

#include "rules/wide.h"

#define LENGTH_DIGITS_MAX 18

struct reader {
	const char *at, *end; /* the input is at least a block long */
};

static inline bool skip(struct reader *reader, struct span text)
{
	if ((size_t)(reader->end - reader->at) < text.length || memcmp(reader->at, text.at, text.length) != 0)
		return false;
	reader->at += text.length;
	return true;
}

static inline byte_block ends_name(byte_block bytes)
{
	return ~(block_upper(bytes & ~0x20) | ((bytes >= '0') & (bytes <= '9')) | (bytes == '-') | (bytes == '_'));
}

/* Bytes outside ASCII are negative. */
static inline byte_block ends_target(byte_block bytes)
{
	return (bytes <= ' ') | (bytes == '#') | (bytes == 0x7f);
}

/* A tab is not plain. */
static inline byte_block ends_line(byte_block bytes)
{
	return ((bytes & ~0x1f) == 0) | (bytes == 0x7f);
}

static inline unsigned stops_at(const char *at, byte_block (*ends)(byte_block))
{
	return block_bits(ends(text_block((struct penstock_text){ at, BLOCK_BYTES }, 0)));
}

static inline struct span take_run(struct reader *reader, byte_block (*ends)(byte_block))
{
	const char *start = reader->at, *last = reader->end - BLOCK_BYTES, *at = start;
	unsigned found = 0;
	while (at <= last && !(found = stops_at(at, ends)))
		at += BLOCK_BYTES;
	if (!found)
		found = (stops_at(last, ends) | 1U << BLOCK_BYTES) >> (at - last);
	reader->at = at + first_bit(found);
	return span_between(start, reader->at);
}

static bool read_request_line(struct reader *reader, struct http_head *head)
{
	const char *start = reader->at;
	if (!skip(reader, SPAN("GET /")) && !skip(reader, SPAN("POST /")) && !skip(reader, SPAN("PUT /")) &&
	    !skip(reader, SPAN("HEAD /")) && !skip(reader, SPAN("PATCH /")) && !skip(reader, SPAN("DELETE /")) &&
	    !skip(reader, SPAN("OPTIONS /")))
		return false;
	const char *target = reader->at - 1;
	take_run(reader, ends_target);
	head->method = span_between(start, target - 1);
	head->target = span_between(target, reader->at);
	return skip(reader, SPAN(" HTTP/1.1\r\n"));
}

/* Returns: -1 unless it is all digits. */
static int64_t number_of(struct span digits)
{
	int64_t number = 0;
	if (!digits.length || digits.length > LENGTH_DIGITS_MAX)
		return -1;
	for (size_t i = 0; i < digits.length; i++) {
		if (digits.at[i] < '0' || digits.at[i] > '9')
			return -1;
		number = number * 10 + (digits.at[i] - '0');
	}
	return number;
}

static bool read_status_line(struct reader *reader, struct http_head *head)
{
	if (!skip(reader, SPAN("HTTP/1.1 ")))
		return false;
	const struct span line = take_run(reader, ends_line);
	const int64_t status = line.length > 3 && line.at[3] == ' ' ? number_of((struct span){ line.at, 3 }) : -1;
	if (status < 200)
		return false;
	head->status = (unsigned)status;
	head->reason = span_after(line, 4);
	return skip(reader, SPAN("\r\n"));
}

/* Returns: false for what is not plain among the fields that frame a message. */
static bool note_field(struct http_head *head, const struct http_field *field)
{
	const bool is_first = !http_head_has(head, field->kind);
	head->kinds |= 1U << field->kind;
	switch (field->kind) {
	case FIELD_HOST:
		head->host = field->value;
		return is_first && http_host_is_valid(field->value);
	case FIELD_CONTENT_LENGTH:
		head->body_length = number_of(field->value);
		return is_first && head->body_length >= 0;
	case FIELD_TRANSFER_ENCODING:
		head->body_length = HTTP_LENGTH_UNKNOWN;
		return is_first && span_equals(field->value, SPAN("chunked"));
	case FIELD_CONNECTION:
		head->keeps_alive = span_equals_caseless(field->value, SPAN("keep-alive"));
		return is_first && (head->keeps_alive || span_equals_caseless(field->value, SPAN("close")));
	case FIELD_HOP_BY_HOP:
		return !span_equals_caseless(field->name, SPAN("Proxy-Connection"));
	default:
		return field->kind != FIELD_UPGRADE;
	}
}

static bool read_field(struct reader *reader, struct http_field *field)
{
	field->name = take_run(reader, ends_name);
	if (!field->name.length || !skip(reader, SPAN(": ")))
		return false;
	const struct span value = field->value = take_run(reader, ends_line);
	field->kind = http_field_kind_of(field->name);
	return value.length && value.at[0] != ' ' && value.at[value.length - 1] != ' ' && skip(reader, SPAN("\r\n"));
}

static bool read_fields(struct reader *reader, struct http_head *head)
{
	while (!skip(reader, SPAN("\r\n"))) {
		struct http_field *field = head->field_count < HTTP_FIELDS_MAX ? http_head_extend(head) : NULL;
		if (!field || !read_field(reader, field) || !note_field(head, field))
			return false;
	}
	return true;
}

static bool is_framed_plainly(const struct http_head *head, bool is_request)
{
	const int framings = http_head_has(head, FIELD_CONTENT_LENGTH) + http_head_has(head, FIELD_TRANSFER_ENCODING);
	return is_request ? framings < 2 && http_head_has(head, FIELD_HOST)
	                  : framings == 1 && !http_head_has(head, FIELD_HOST);
}

static void move(struct span *span, const char *from, const char *to)
{
	span->at = span->at ? to + (span->at - from) : NULL;
}

/* The input does not last, so the head gets a copy of its text. */
static bool keep_text(struct http_head *head, struct span text)
{
	buffer_append(&head->text, text);
	const char *copy = head->text.bytes;
	if (head->text.failed)
		return false;
	move(&head->method, text.at, copy);
	move(&head->target, text.at, copy);
	move(&head->host, text.at, copy);
	move(&head->reason, text.at, copy);
	for (struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		field->name.at = copy + (field->name.at - text.at);
		field->value.at = copy + (field->value.at - text.at);
	}
	return true;
}

size_t http_read_plain_head(struct span input, bool is_request, struct http_head *head)
{
	struct reader reader = { input.at, input.at + (input.length < HTTP_HEAD_MAX ? input.length : HTTP_HEAD_MAX) };
	if (input.length < BLOCK_BYTES)
		return 0;
	head->keeps_alive = true;
	if ((is_request ? read_request_line(&reader, head) : read_status_line(&reader, head)) &&
	    read_fields(&reader, head) && is_framed_plainly(head, is_request) &&
	    keep_text(head, span_between(input.at, reader.at)))
		return head->text.length;
	http_head_clear(head);
	return 0;
}
