/* The parser's fast path. It reads a head in one pass if all of it has arrived and it is of the plainest kind, as
 * nearly all are. It rejects nothing: any other head, good or bad, is left to llhttp. A test checks that llhttp reads
 * a plain head just as this does. */
#include "http/h1/parser.h"
#include "util/simd.h"

#define PLAIN_LENGTH_MAX (INT64_C(1) << 56)

struct head_scanner {
	const char *at, *end; /* the input is at least a block long */
};

static inline bool skip(struct head_scanner *scanner, struct penstock_text text)
{
	if ((size_t)(scanner->end - scanner->at) < text.length || memcmp(scanner->at, text.bytes, text.length) != 0)
		return false;
	scanner->at += text.length;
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

/* A tab ends the line too, which leaves that head to llhttp. */
static inline byte_block ends_line(byte_block bytes)
{
	return ((bytes & ~0x1f) == 0) | (bytes == 0x7f);
}

static inline unsigned stops_at(const char *at, byte_block (*ends)(byte_block))
{
	return block_bits(ends(text_block((struct penstock_text){ at, BLOCK_BYTES }, 0)));
}

/* Takes bytes, a block at a time, up to the first that `ends` marks. */
static inline struct penstock_text take_run(struct head_scanner *scanner, byte_block (*ends)(byte_block))
{
	const char *start = scanner->at, *last = scanner->end - BLOCK_BYTES, *at = start;
	unsigned found = 0;
	while (at <= last && !(found = stops_at(at, ends)))
		at += BLOCK_BYTES;
	if (!found)
		found = (stops_at(last, ends) | 1U << BLOCK_BYTES) >> (at - last);
	scanner->at = at + first_bit(found);
	return text_between(start, scanner->at);
}

static bool read_request_line(struct head_scanner *scanner, struct http_head *head)
{
	const char *start = scanner->at;
	if (!skip(scanner, TEXT("GET /")) && !skip(scanner, TEXT("POST /")) && !skip(scanner, TEXT("PUT /")) &&
	    !skip(scanner, TEXT("HEAD /")) && !skip(scanner, TEXT("PATCH /")) && !skip(scanner, TEXT("DELETE /")) &&
	    !skip(scanner, TEXT("OPTIONS /")))
		return false;
	const char *target = scanner->at - 1;
	take_run(scanner, ends_target);
	head->method = text_between(start, target - 1);
	head->target = text_between(target, scanner->at);
	return skip(scanner, TEXT(" HTTP/1.1\r\n"));
}

static bool read_status_line(struct head_scanner *scanner, struct http_head *head)
{
	if (!skip(scanner, TEXT("HTTP/1.1 ")))
		return false;
	const struct penstock_text line = take_run(scanner, ends_line);
	const int64_t status = line.length > 3 && line.bytes[3] == ' ' ? text_number(text_head(line, 3), 999) : -1;
	if (status < 200)
		return false;
	head->status = (unsigned)status;
	head->reason = text_from(line, 4);
	return skip(scanner, TEXT("\r\n"));
}

/* Returns: false if a field that frames the message or controls the connection is anything but plain. */
static bool note_field(struct http_head *head, const struct http_field *field)
{
	const bool is_first = !http_head_has(head, field->kind);
	head->kinds |= 1U << field->kind;
	switch (field->kind) {
	case FIELD_HOST:
		head->host = field->value;
		return is_first && http_host_is_valid(field->value);
	case FIELD_CONTENT_LENGTH:
		head->body_length = text_number(field->value, PLAIN_LENGTH_MAX);
		return is_first && head->body_length >= 0;
	case FIELD_TRANSFER_ENCODING:
		head->body_length = HTTP_LENGTH_UNKNOWN;
		return is_first && text_equal(field->value, TEXT("chunked"));
	case FIELD_CONNECTION:
		head->keeps_alive = text_equal_any_case(field->value, TEXT("keep-alive"));
		return is_first && (head->keeps_alive || text_equal_any_case(field->value, TEXT("close")));
	case FIELD_HOP_BY_HOP:
		return !text_equal_any_case(field->name, TEXT("Proxy-Connection"));
	default:
		return field->kind != FIELD_UPGRADE;
	}
}

static bool read_field(struct head_scanner *scanner, struct http_field *field)
{
	field->name = take_run(scanner, ends_name);
	if (!field->name.length || !skip(scanner, TEXT(": ")))
		return false;
	const struct penstock_text value = field->value = take_run(scanner, ends_line);
	field->kind = http_field_kind_of(field->name);
	return value.length && value.bytes[0] != ' ' && value.bytes[value.length - 1] != ' ' &&
	       skip(scanner, TEXT("\r\n"));
}

static bool read_fields(struct head_scanner *scanner, struct http_head *head)
{
	while (!skip(scanner, TEXT("\r\n"))) {
		struct http_field *field = head->field_count < HTTP_FIELDS_MAX ? http_head_extend(head) : NULL;
		if (!field || !read_field(scanner, field) || !note_field(head, field))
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

static void repoint(struct penstock_text *text, const char *from, const char *to)
{
	text->bytes = text->bytes ? to + (text->bytes - from) : NULL;
}

/* The input does not last, so the head gets a copy of its text. */
static bool keep_text(struct http_head *head, struct penstock_text text)
{
	buffer_append(&head->text, text);
	const char *copy = head->text.bytes;
	if (head->text.failed)
		return false;
	repoint(&head->method, text.bytes, copy);
	repoint(&head->target, text.bytes, copy);
	repoint(&head->host, text.bytes, copy);
	repoint(&head->reason, text.bytes, copy);
	for (struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
		field->name.bytes = copy + (field->name.bytes - text.bytes);
		field->value.bytes = copy + (field->value.bytes - text.bytes);
	}
	return true;
}

size_t http_read_head_fast(struct penstock_text input, bool is_request, struct http_head *head)
{
	struct head_scanner scanner = { input.bytes,
		                        input.bytes + (input.length < HTTP_HEAD_MAX ? input.length : HTTP_HEAD_MAX) };
	if (input.length < BLOCK_BYTES)
		return 0;
	head->keeps_alive = true;
	if ((is_request ? read_request_line(&scanner, head) : read_status_line(&scanner, head)) &&
	    read_fields(&scanner, head) && is_framed_plainly(head, is_request) &&
	    keep_text(head, text_between(input.bytes, scanner.at)))
		return head->text.length;
	http_head_clear(head);
	return 0;
}
