/* What a client sends to the gateway (or, if it names /v1/, to the API), then after separators what upstreams answer.
 * How either is cut into reads must not matter, and a strict upstream must read just the requests that we read. */
#include <glib.h>

#include "served.h"
#include "server/http/parser.h"

struct conversation {
	struct span requests, responses;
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

static void append_request(struct buffer *out, struct span method, struct span target, struct span body)
{
	const struct span parts[] = { method, SPAN(" "), target, SPAN(" "), body };
	buffer_append(out, SPAN("\n"));
	for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
		buffer_append_escaped(out, parts[i]);
	buffer_append(out, SPAN("\n"));
}

/* Returns: whether the message is whole. */
static bool read_body(struct http_parser *parser, struct span *input, struct buffer *body)
{
	while (parser->stage != STAGE_HEAD && input->length && !parser->error)
		buffer_append(body, http_parser_read_body(parser, input, NULL));
	return parser->stage == STAGE_HEAD && !parser->error;
}

/* Whole requests as by append_request; responses without their framing, and without 100 Continue. */
static void read_messages(llhttp_type_t type, struct span input, struct buffer *out)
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
			append_request(out, head.method, fuzz_resolved(head.target, &resolved), buffer_span(&body));
		else if (type == HTTP_RESPONSE && head.status != 100)
			append_request(out, buffer_span(&head.text), SPAN(""), buffer_span(&body));
	}
}

/* ---- An upstream that shares no code with the gateway, and takes only the plainest form of each thing ---- */

static bool take_line(struct span *rest, struct span *line)
{
	if (!memmem(rest->at, rest->length, "\r\n", 2))
		return false;
	*line = fuzz_cut(rest, SPAN("\r\n"));
	for (size_t i = 0; i < line->length; i++)
		REQUIRE(line->at[i] == '\t' || !g_ascii_iscntrl(line->at[i]));
	return true;
}

static size_t number_of(struct span digits, int base)
{
	char *end;
	REQUIRE(digits.length && g_ascii_isxdigit(*digits.at));
	const size_t number = strtoull(digits.at, &end, base);
	REQUIRE(end == digits.at + digits.length);
	return number;
}

static struct span take_name(struct span *line)
{
	const struct span name = span_cut(line, ':');
	for (size_t i = 0; i < name.length; i++)
		REQUIRE(g_ascii_isalnum(name.at[i]) || strchr("!#$%&'*+-.^_`|~", name.at[i]));
	return name;
}

static bool take_trailers(struct span *rest)
{
	for (struct span line; take_line(rest, &line);) {
		if (!line.length)
			return true;
		const struct span name = take_name(&line);
		REQUIRE(name.length && !span_equals_caseless(name, SPAN("X-User")) &&
		        !span_equals_caseless(name, SPAN("Content-Length")));
	}
	return false;
}

static bool take_chunks(struct span *rest, struct buffer *body)
{
	for (struct span line; take_line(rest, &line);) {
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

static bool take_fields_and_body(struct span *rest, struct buffer *body)
{
	size_t hosts = 0, framings = 0, chains = 0, length = 0;
	bool is_chunked = false;
	for (struct span value; REQUIRE(take_line(rest, &value)), value.length;) {
		const struct span name = take_name(&value);
		const bool sized = span_equals_caseless(name, SPAN("Content-Length"));
		const bool coded = span_equals_caseless(name, SPAN("Transfer-Encoding"));
		const bool chain = span_equals_caseless(name, SPAN("X-Forwarded-For"));
		REQUIRE(name.length && (!coded || span_equals(value, SPAN(" chunked"))));
		REQUIRE(!chain || span_equals(value, SPAN(" " CLIENT_IP)));
		length = sized ? number_of(span_trim(value), 10) : length;
		is_chunked |= coded;
		framings += sized || coded;
		chains += chain;
		hosts += span_equals_caseless(name, SPAN("Host"));
	}
	REQUIRE(hosts == 1 && chains == 1 && framings <= 1);
	buffer_append(body, fuzz_take_bytes(rest, length));
	return is_chunked ? take_chunks(rest, body) : body->length == length;
}

static bool take_request(struct far_end *upstream)
{
	static struct buffer body, request, resolved;
	struct span rest = far_end_unhandled(upstream), line;
	if (!take_line(&rest, &line))
		return false;
	const struct span method = span_cut(&line, ' '), target = span_cut(&line, ' ');
	REQUIRE(span_equals(line, SPAN("HTTP/1.1")));
	const struct span meant = fuzz_resolved(target, &resolved);
	REQUIRE(!span_equals_caseless(meant, SPAN("/closed?")));
	buffer_clear(&body);
	if (!take_fields_and_body(&rest, &body))
		return false;
	upstream->handled = upstream->heard.length - rest.length;
	buffer_clear(&request);
	append_request(&request, method, meant, buffer_span(&body));
	REQUIRE(memmem(buffer_span(&sent_requests).at, sent_requests.length, request.bytes, request.length));
	return true;
}

static void respond(struct far_end *upstream)
{
	const struct span response = fuzz_cut(&conversation.responses, FUZZ_SEPARATOR);
	if (!response.length) {
		far_end_send(upstream, SPAN("HTTP/1.1 204 No Content\r\n\r\n"), false, NULL);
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
	const bool is_for_api = memmem(how.requests.at, how.requests.length, " /v1/", 5);
	conversation = how;
	struct far_end *client = served_open(is_for_api ? DOOR_API : LISTENER_GATEWAY);
	far_end_send(client, how.requests, how.cuts_requests, run_upstreams);
	read_messages(HTTP_RESPONSE, buffer_span(&client->heard), understood);
	far_end_hang_up(client, UV_EOF);
	run_upstreams();
	served_close();
}

void fuzz(struct span input)
{
	static struct buffer whole, cut;
	const struct span requests = fuzz_cut(&input, FUZZ_SEPARATOR);
	read_messages(HTTP_REQUEST, requests, &sent_requests);
	converse((struct conversation){ requests, input, false, false }, &whole);
	converse((struct conversation){ requests, input, !input.length, true }, &cut);
	/* The answer to HEAD cannot be told from the next without knowing its request. */
	if (!input.length || !memmem(requests.at, requests.length, "HEAD", 4))
		REQUIRE_SAME(buffer_span(&whole), buffer_span(&cut));
}
