/* What a client sends to the gateway (or, if it names /v1/, to the API), then after separators what upstreams answer.
 * How either is cut into reads must not matter, and a strict upstream must read just the requests that we read. */
#include <glib.h>

#include "http/h1/parser.h"
#include "served.h"

struct conversation {
	struct penstock_text requests, responses;
	bool cuts_requests, cuts_responses;
};

static struct conversation conversation;
static struct buffer sent_requests; /* each as by append_request, between line breaks */

void fuzz_start(void)
{
	served_start("gateway: {listen: '127.0.0.1:1', upstream: 'http://127.0.0.1:2'}\n"
	             "api: {listen: '127.0.0.1:3', memory: 1MiB}\n"
	             "cors: {origins: ['https://shop.example']}\n"
	             "rules:\n"
	             "- {name: closed, match: {path: /closed}, algorithm: token-bucket, rate: 0/s}\n"
	             "- {name: kept, match: {method: DELETE, path: /kept}, algorithm: token-bucket, rate: 0/s}\n"
	             "- {name: pay, match: {path: /pay}, cost: body.amount, algorithm: fixed-window, rate: 9/day}\n"
	             "- {name: sale, match: {path: /sale}, key: header.x-user, algorithm: token-bucket, rate: 1/h,\n"
	             "   on_refuse: {status: 503, body: 'Try in {retry_after} s'}}\n"
	             "- {name: user, match: {user: '*'}, key: user, algorithm: sliding-window, rate: 3/s}\n");
}

static void append_request(struct buffer *out, struct penstock_text method, struct penstock_text target,
                           struct penstock_text body)
{
	const struct penstock_text parts[] = { method, TEXT(" "), target, TEXT(" "), body };
	buffer_append(out, TEXT("\n"));
	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		ps_buffer_append_escaped(out, parts[i]);
	buffer_append(out, TEXT("\n"));
}

/* Returns: whether the message is whole. */
static bool read_body(struct http_parser *parser, struct penstock_text *input, struct buffer *body)
{
	while (parser->stage != STAGE_HEAD && input->length && !parser->error)
		buffer_append(body, http_parser_read_body(parser, input, NULL));
	return parser->stage == STAGE_HEAD && !parser->error;
}

/* Whole requests as by append_request; responses without their framing, and without 100 Continue. */
static void read_messages(llhttp_type_t type, struct penstock_text input, struct buffer *out)
{
	static struct http_head head;
	static struct buffer body, resolved;
	struct http_parser parser;
	buffer_clear(out);
	for (bool whole = true; whole;) {
		http_parser_init(&parser, type);
		http_head_clear(&head);
		buffer_clear(&body);
		if (!http_parser_read_head(&parser, &input, &head))
			return;
		if (type == HTTP_RESPONSE && (head.status == 100 || head.status == 204 || head.status == 304))
			http_parser_skip_body(&parser);
		whole = read_body(&parser, &input, &body);
		if (type == HTTP_REQUEST && whole)
			append_request(out, head.method, fuzz_resolved(head.target, &resolved), buffer_text(&body));
		else if (type == HTTP_RESPONSE && head.status != 100)
			append_request(out, buffer_text(&head.text), TEXT(""), buffer_text(&body));
	}
}

/* ---- An upstream that shares no code with the gateway, and takes only the plainest form of each thing ---- */

static bool take_line(struct penstock_text *rest, struct penstock_text *line)
{
	if (!memmem(rest->bytes, rest->length, "\r\n", 2))
		return false;
	*line = fuzz_cut(rest, TEXT("\r\n"));
	for (size_t i = 0; i < line->length; i++)
		REQUIRE(line->bytes[i] == '\t' || !g_ascii_iscntrl(line->bytes[i]));
	return true;
}

static size_t number_of(struct penstock_text digits, int base)
{
	char *end;
	REQUIRE(digits.length && g_ascii_isxdigit(*digits.bytes));
	const size_t number = strtoull(digits.bytes, &end, base);
	REQUIRE(end == digits.bytes + digits.length);
	return number;
}

static struct penstock_text take_name(struct penstock_text *line)
{
	const struct penstock_text name = text_cut(line, ':');
	for (size_t i = 0; i < name.length; i++)
		REQUIRE(g_ascii_isalnum(name.bytes[i]) || strchr("!#$%&'*+-.^_`|~", name.bytes[i]));
	return name;
}

static bool take_trailers(struct penstock_text *rest)
{
	for (struct penstock_text line; take_line(rest, &line);) {
		if (!line.length)
			return true;
		const struct penstock_text name = take_name(&line);
		REQUIRE(name.length && !text_equal_any_case(name, TEXT("X-User")) &&
		        !text_equal_any_case(name, TEXT("Content-Length")));
	}
	return false;
}

static bool take_chunks(struct penstock_text *rest, struct buffer *body)
{
	for (struct penstock_text line; take_line(rest, &line);) {
		const size_t size = number_of(line, 16);
		buffer_append(body, fuzz_take_bytes(rest, size));
		if (!size)
			return take_trailers(rest);
		if (!take_line(rest, &line))
			break;
		REQUIRE(!line.length);
	}
	return false;
}

static bool take_fields_and_body(struct penstock_text *rest, struct buffer *body)
{
	size_t hosts = 0, framings = 0, chains = 0, length = 0;
	bool is_chunked = false;
	for (struct penstock_text value; REQUIRE(take_line(rest, &value)), value.length;) {
		const struct penstock_text name = take_name(&value);
		const bool sized = text_equal_any_case(name, TEXT("Content-Length"));
		const bool coded = text_equal_any_case(name, TEXT("Transfer-Encoding"));
		const bool chain = text_equal_any_case(name, TEXT("X-Forwarded-For"));
		REQUIRE(name.length && (!coded || text_equal(value, TEXT(" chunked"))));
		REQUIRE(!chain || text_equal(value, TEXT(" " CLIENT_IP)));
		length = sized ? number_of(text_trim_blanks(value), 10) : length;
		is_chunked |= coded;
		framings += sized || coded;
		chains += chain;
		hosts += text_equal_any_case(name, TEXT("Host"));
	}
	REQUIRE(hosts == 1 && chains == 1 && framings <= 1);
	buffer_append(body, fuzz_take_bytes(rest, length));
	return is_chunked ? take_chunks(rest, body) : body->length == length;
}

static bool take_request(struct far_end *upstream)
{
	static struct buffer body, request, resolved;
	struct penstock_text rest = far_end_unhandled(upstream), line;
	if (!take_line(&rest, &line))
		return false;
	const struct penstock_text method = text_cut(&line, ' '), target = text_cut(&line, ' ');
	REQUIRE(text_equal(line, TEXT("HTTP/1.1")));
	const struct penstock_text meant = fuzz_resolved(target, &resolved);
	REQUIRE(!text_equal_any_case(meant, TEXT("/closed?")));
	buffer_clear(&body);
	if (!take_fields_and_body(&rest, &body))
		return false;
	upstream->handled = upstream->heard.length - rest.length;
	buffer_clear(&request);
	append_request(&request, method, meant, buffer_text(&body));
	REQUIRE(memmem(buffer_text(&sent_requests).bytes, sent_requests.length, request.bytes, request.length));
	return true;
}

static void respond(struct far_end *upstream)
{
	const struct penstock_text response = fuzz_cut(&conversation.responses, FUZZ_SEPARATOR);
	if (!response.length) {
		far_end_send(upstream, TEXT("HTTP/1.1 204 No Content\r\n\r\n"), false, NULL);
		return;
	}
	/* No turn of the loop between the pieces: no proxy can tell bytes that follow its next request from the answer.
	 */
	far_end_send(upstream, response, conversation.cuts_responses, NULL);
	far_end_hang_up(upstream, UV_EOF);
}

static void run_upstreams(void)
{
	for (bool moved = true; moved;) {
		served_settle();
		moved = false;
		for (struct far_end *end = far_ends; end < far_ends + far_end_count && !moved; end++)
			if ((moved = end->is_outgoing && !end->has_ended && take_request(end)))
				respond(end);
	}
}

static void converse(struct conversation how, struct buffer *understood)
{
	const bool is_for_api = memmem(how.requests.bytes, how.requests.length, " /v1/", 5);
	conversation = how;
	struct far_end *client = served_open(is_for_api ? ENDPOINT_API : LISTENER_GATEWAY);
	far_end_send(client, how.requests, how.cuts_requests, run_upstreams);
	read_messages(HTTP_RESPONSE, buffer_text(&client->heard), understood);
	far_end_hang_up(client, UV_EOF);
	run_upstreams();
	served_close();
}

void fuzz(struct penstock_text input)
{
	static struct buffer whole, cut;
	const struct penstock_text requests = fuzz_cut(&input, FUZZ_SEPARATOR);
	read_messages(HTTP_REQUEST, requests, &sent_requests);
	converse((struct conversation){ requests, input, false, false }, &whole);
	converse((struct conversation){ requests, input, !input.length, true }, &cut);
	/* The answer to HEAD cannot be told from the next without knowing its request. */
	if (!input.length || !memmem(requests.bytes, requests.length, "HEAD", 4))
		REQUIRE_SAME(buffer_text(&whole), buffer_text(&cut));
}
