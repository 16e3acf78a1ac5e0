#include "http/h1/parser.h"

#include <ctype.h>

#define CONNECTION_LIST_MAX 1024 /* bounds the work, since each field is looked up in the list */

static int pause_at_end(llhttp_t *llhttp)
{
	CONTAINER_OF(llhttp, struct http_parser, llhttp)->paused_at_end = true;
	return HPE_PAUSED;
}

static int pause_at_data(llhttp_t *llhttp, const char *at, size_t length)
{
	CONTAINER_OF(llhttp, struct http_parser, llhttp)->chunk = (struct penstock_text){ at, length };
	return HPE_PAUSED;
}

static void start_llhttp(struct http_parser *parser)
{
	static const llhttp_settings_t settings = {
		.on_headers_complete = pause_at_end,
		.on_body = pause_at_data,
		.on_message_complete = pause_at_end,
	};
	llhttp_init(&parser->llhttp, parser->type, &settings);
	parser->framing_length = 0;
	parser->after_cr = false;
}

static bool fail(struct http_parser *parser, unsigned status, const char *error)
{
	parser->error_status = status;
	parser->error = error;
	return false;
}

/* Runs llhttp until it pauses, on at most `most` bytes. Returns: the input that it took. */
static struct penstock_text execute(struct http_parser *parser, struct penstock_text *input, size_t most)
{
	struct penstock_text taken = { input->bytes, input->length < most ? input->length : most };
	parser->paused_at_end = false;
	const llhttp_errno_t result = llhttp_execute(&parser->llhttp, taken.bytes, taken.length);
	if (result == HPE_PAUSED) {
		taken = text_between(taken.bytes, llhttp_get_error_pos(&parser->llhttp));
		llhttp_resume(&parser->llhttp);
	} else if (result != HPE_OK) {
		fail(parser, 400, llhttp_get_error_reason(&parser->llhttp));
	}
	*input = text_from(*input, taken.length);
	return taken;
}

/* Returns: false unless `rest` starts with a line that ends in CRLF. */
static bool cut_line(struct penstock_text *rest, struct penstock_text *line)
{
	*line = text_cut(rest, '\n');
	return line->length && line->bytes[--line->length] == '\r';
}

static bool split_field(struct http_parser *parser, struct penstock_text line, struct http_field *field)
{
	const struct penstock_text name = text_cut(&line, ':');
	*field = (struct http_field){ .name = name, .value = text_trim_blanks(line) };
	const bool has_colon = name.bytes + name.length != line.bytes;
	return (has_colon && name.length && text_trim_blanks(name).length == name.length) ||
	       fail(parser, 400, "A header is folded or has no name");
}

static bool read_fields(struct http_parser *parser, struct penstock_text rest, struct http_head *head)
{
	for (struct penstock_text line; cut_line(&rest, &line);) {
		if (!line.length)
			return !rest.length || fail(parser, 400, "The headers go on after an empty line");
		struct http_field field;
		if (!split_field(parser, line, &field))
			return false;
		if (head->field_count == HTTP_FIELDS_MAX)
			return fail(parser, 431, "There are more than 256 headers");
		if (!http_head_add(head, field.name, field.value))
			return fail(parser, 503, "Out of memory");
	}
	return fail(parser, 400, "A line does not end in CRLF");
}

static bool read_version(struct http_parser *parser, struct penstock_text version, struct http_head *head)
{
	head->is_http_1_0 = text_equal(version, TEXT("HTTP/1.0"));
	return head->is_http_1_0 || text_equal(version, TEXT("HTTP/1.1")) ||
	       fail(parser, 400, "Only HTTP/1.0 and HTTP/1.1 are spoken here");
}

static bool read_status_line(struct http_parser *parser, struct penstock_text line, struct http_head *head)
{
	if (!read_version(parser, text_cut(&line, ' '), head))
		return false;
	text_cut(&line, ' ');
	head->status = parser->llhttp.status_code;
	head->reason = line;
	for (size_t i = 0; i < line.length; i++)
		if (iscntrl((unsigned char)line.bytes[i]))
			head->reason = TEXT("");
	return head->status >= 100 || fail(parser, 400, "Invalid status code");
}

/* "http://host/path?query": the host overrides the Host header. */
static bool read_absolute_target(struct http_parser *parser, struct http_head *head)
{
	struct penstock_text rest = head->target;
	if (!text_starts_any_case(rest, TEXT("http://")) && !text_starts_any_case(rest, TEXT("https://")))
		return fail(parser, 400, "The target is neither a path nor an HTTP URL");
	text_cut(&rest, '/');
	rest = text_from(rest, 1);
	head->host = (struct penstock_text){ rest.bytes, strcspn(rest.bytes, "/? ") };
	head->target = text_from(rest, head->host.length);
	if (!head->target.length)
		head->target = TEXT("/");
	return (head->host.length && *head->target.bytes == '/') || fail(parser, 400, "The URL lacks a host or a path");
}

static size_t count_fields(const struct http_head *head, enum http_field_kind kind)
{
	size_t count = 0;
	for (size_t i = 0; i < head->field_count; i++)
		count += head->fields[i].kind == kind;
	return count;
}

static bool read_request_line(struct http_parser *parser, struct penstock_text line, struct http_head *head)
{
	head->method = text_cut(&line, ' ');
	head->target = text_cut(&line, ' ');
	head->host = http_head_value(head, FIELD_HOST);
	if (!read_version(parser, line, head))
		return false;
	if (parser->llhttp.method == HTTP_CONNECT)
		return fail(parser, 501, "This is not a forward proxy");
	const size_t hosts = count_fields(head, FIELD_HOST);
	if (hosts > 1 || (!hosts && !head->is_http_1_0))
		return fail(parser, 400, "There must be exactly one Host header");
	if (!head->target.length || text_has(head->target, '#'))
		return fail(parser, 400, "The target is empty or has a fragment");
	const bool is_whole_server = parser->llhttp.method == HTTP_OPTIONS && text_equal(head->target, TEXT("*"));
	if (*head->target.bytes != '/' && !is_whole_server && !read_absolute_target(parser, head))
		return false;
	return http_host_is_valid(head->host) || fail(parser, 400, "The host is not valid");
}

static bool read_connection_fields(struct http_parser *parser, struct http_head *head)
{
	size_t list_length = 0;
	for (size_t i = 0; http_head_has(head, FIELD_CONNECTION) && i < head->field_count; i++) {
		const struct http_field *field = &head->fields[i];
		if (field->kind == FIELD_CONNECTION && !text_equal_any_case(field->value, TEXT("keep-alive")) &&
		    !text_equal_any_case(field->value, TEXT("close")))
			list_length += field->value.length;
	}
	head->names_hop_fields = list_length;
	head->keeps_alive = llhttp_should_keep_alive(&parser->llhttp);
	return list_length <= CONNECTION_LIST_MAX || fail(parser, 431, "The Connection header is too long");
}

/* llhttp is too lenient to decide the framing: it takes Proxy-Connection for Connection, and accepts an empty
 * Transfer-Encoding or a list of codings. So the fields are checked here. */
static bool start_body(struct http_parser *parser, struct http_head *head)
{
	const bool is_sized = http_head_has(head, FIELD_CONTENT_LENGTH);
	head->body_length = HTTP_LENGTH_UNKNOWN;
	if (http_head_has(head, FIELD_TRANSFER_ENCODING)) {
		if (is_sized || head->is_http_1_0 || count_fields(head, FIELD_TRANSFER_ENCODING) > 1 ||
		    !text_equal_any_case(http_head_value(head, FIELD_TRANSFER_ENCODING), TEXT("chunked")) ||
		    !(parser->llhttp.flags & F_CHUNKED))
			return fail(parser, 400,
			            "Transfer-Encoding must be just chunked, in HTTP/1.1, with no Content-Length");
		parser->stage = STAGE_CHUNKED_BODY;
		return true;
	}
	if (is_sized && (count_fields(head, FIELD_CONTENT_LENGTH) > 1 || parser->llhttp.content_length > INT64_MAX ||
	                 !http_head_value(head, FIELD_CONTENT_LENGTH).length))
		return fail(parser, 400, "Invalid Content-Length");
	if (!is_sized && parser->type == HTTP_RESPONSE) {
		parser->stage = STAGE_ENDLESS_BODY;
		return true;
	}
	parser->body_left = parser->llhttp.content_length;
	head->body_length = (int64_t)parser->body_left;
	parser->stage = parser->body_left ? STAGE_SIZED_BODY : STAGE_HEAD;
	return true;
}

static bool read_whole_head(struct http_parser *parser, struct http_head *head)
{
	struct penstock_text rest = buffer_text(&head->text);
	struct penstock_text start_line;
	if (!cut_line(&rest, &start_line))
		return fail(parser, 400, "A line does not end in CRLF");
	if (!read_fields(parser, rest, head))
		return false;
	const bool is_request = parser->type == HTTP_REQUEST;
	return (is_request ? read_request_line(parser, start_line, head)
	                   : read_status_line(parser, start_line, head)) &&
	       read_connection_fields(parser, head) && start_body(parser, head);
}

/* llhttp reads chunks only after a head that announces them, so it is shown a made-up one. */
static void start_body_after_fast_head(struct http_parser *parser, const struct http_head *head)
{
	if (head->body_length != HTTP_LENGTH_UNKNOWN) {
		parser->body_left = (uint64_t)head->body_length;
		parser->stage = parser->body_left ? STAGE_SIZED_BODY : STAGE_HEAD;
		return;
	}
	struct penstock_text announcement = parser->type == HTTP_REQUEST
	                                            ? TEXT("PUT / HTTP/1.1\r\nTransfer-Encoding:chunked\r\n\r\n")
	                                            : TEXT("HTTP/1.1 200\r\nTransfer-Encoding:chunked\r\n\r\n");
	start_llhttp(parser);
	execute(parser, &announcement, SIZE_MAX);
	parser->stage = STAGE_CHUNKED_BODY;
}

bool http_parser_read_head(struct http_parser *parser, struct penstock_text *input, struct http_head *head)
{
	while (!head->text.length && input->length && (*input->bytes == '\r' || *input->bytes == '\n'))
		*input = text_from(*input, 1);
	if (!input->length)
		return false;
	if (!head->text.length) {
		const size_t length = http_read_head_fast(*input, parser->type == HTTP_REQUEST, head);
		*input = text_from(*input, length);
		if (length) {
			start_body_after_fast_head(parser, head);
			return true;
		}
		start_llhttp(parser);
	}
	buffer_append(&head->text, execute(parser, input, HTTP_HEAD_MAX - head->text.length));
	if (head->text.failed)
		return fail(parser, 503, "Out of memory");
	if (parser->error)
		return false;
	if (parser->paused_at_end)
		return read_whole_head(parser, head);
	if (head->text.length == HTTP_HEAD_MAX)
		fail(parser, memchr(head->text.bytes, '\n', HTTP_HEAD_MAX) ? 431 : 414,
		     "The head is larger than 64 KiB");
	return false;
}

/* Checks that chunk sizes, extensions and trailers are bounded, and have CR and LF only in pairs. */
static void check_framing(struct http_parser *parser, struct penstock_text framing)
{
	for (size_t i = 0; i < framing.length; i++) {
		if (parser->after_cr != (framing.bytes[i] == '\n'))
			fail(parser, 400, "A line does not end in CRLF");
		parser->after_cr = framing.bytes[i] == '\r';
	}
	parser->framing_length += framing.length;
	if (parser->framing_length > HTTP_HEAD_MAX)
		fail(parser, 400, "Chunk extensions or trailers are larger than 64 KiB");
}

/* The list's buffer holds all that followed the last data: the end of that chunk, the empty chunk, the trailers and
 * an empty line. Fields that frame a message or belong to one connection are left out: they mean nothing in a trailer,
 * and could mislead the next reader. */
static void keep_trailers(struct http_parser *parser, struct http_fields *trailers)
{
	struct penstock_text rest = buffer_text(&trailers->values), line;
	while (cut_line(&rest, &line) && !line.length)
		;
	for (struct http_field field; cut_line(&rest, &line) && line.length && split_field(parser, line, &field);) {
		field.kind = http_field_kind_of(field.name);
		if (!http_field_is_hop_by_hop(&field))
			http_fields_add(trailers, field.name, field.value);
	}
	if (trailers->values.failed)
		fail(parser, 503, "Out of memory");
}

static struct penstock_text read_chunk(struct http_parser *parser, struct penstock_text *input,
                                       struct http_fields *trailers)
{
	parser->chunk = TEXT("");
	const struct penstock_text taken = execute(parser, input, SIZE_MAX);
	const struct penstock_text data = parser->chunk;
	if (!parser->error)
		check_framing(parser, data.length ? text_between(taken.bytes, data.bytes) : taken);
	if (trailers && data.length)
		trailers->values.length = 0;
	else if (trailers && !parser->error)
		buffer_append(&trailers->values, taken);
	if (trailers && parser->paused_at_end && !parser->error)
		keep_trailers(parser, trailers);
	if (parser->error)
		return TEXT("");
	if (data.length)
		parser->framing_length = 0;
	if (parser->paused_at_end)
		parser->stage = STAGE_HEAD;
	return data;
}

struct penstock_text http_parser_read_body(struct http_parser *parser, struct penstock_text *input,
                                           struct http_fields *trailers)
{
	if (parser->stage == STAGE_CHUNKED_BODY)
		return read_chunk(parser, input, trailers);
	struct penstock_text data = *input;
	if (parser->stage == STAGE_SIZED_BODY) {
		if (data.length > parser->body_left)
			data.length = (size_t)parser->body_left;
		parser->body_left -= data.length;
		if (!parser->body_left)
			parser->stage = STAGE_HEAD;
	}
	*input = text_from(*input, data.length);
	return data;
}
