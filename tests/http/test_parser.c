#include "test.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/h1/parser.h"
#include "http/h1/writer.h"

static const char requests[] = "GET /a?b=c HTTP/1.1\r\nHost: shop.example\r\nAccept:  */* \r\nEmpty:\r\n\r\n"
                               "POST http://other.example/b HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhello"
                               "PUT /c HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n"
                               "3;x=\"y\"\r\n\r\n\r\r\n2\r\nhi\r\n0\r\nTE: x\r\nTrailer: z\r\n\r\n"
                               "\r\nHEAD / HTTP/1.0\r\n\r\n";

static void describe(struct buffer *story, struct penstock_text name, struct penstock_text value)
{
	buffer_append(story, name);
	buffer_append(story, TEXT(": "));
	buffer_append(story, value);
	buffer_append(story, TEXT("\r\n"));
}

static void describe_head(struct buffer *story, const struct http_head *head)
{
	if (!head->status)
		describe(story, head->method, head->target);
	describe(story, TEXT("for"), head->host);
	for (size_t i = 0; i < head->field_count; i++) {
		const struct penstock_text value = head->fields[i].value;
		for (size_t at = 0; at < value.length; at++)
			assert_true(value.bytes[at] && value.bytes[at] != '\r' && value.bytes[at] != '\n');
		describe(story, head->fields[i].name, value);
	}
}

/* Each piece has an allocation of its own, so that the sanitizers see any read beyond it.
 * Returns: the length of the story up to the end of its last whole message. */
static size_t read_in_pieces(struct penstock_text text, size_t most, uint64_t *seed, struct buffer *story)
{
	struct http_parser parser;
	struct http_head head = { 0 };
	struct http_fields trailers = { 0 };
	size_t whole_length = 0;
	http_parser_init(&parser, HTTP_REQUEST);
	while (text.length && !parser.error) {
		const size_t wanted = seed ? 1 + random_below(seed, most) : most;
		const size_t length = wanted < text.length ? wanted : text.length;
		char *piece = malloc(length);
		memcpy(piece, text.bytes, length);
		text = text_from(text, length);
		for (struct penstock_text input = { piece, length }; input.length && !parser.error;) {
			if (parser.stage != STAGE_HEAD)
				buffer_append(story, http_parser_read_body(&parser, &input, &trailers));
			else if (http_parser_read_head(&parser, &input, &head))
				describe_head(story, &head);
			else
				continue;
			http_head_clear(&head);
			if (parser.stage != STAGE_HEAD || parser.error)
				continue;
			h1_write_fields(story, &trailers);
			http_fields_clear(&trailers);
			whole_length = story->length;
		}
		free(piece);
	}
	http_head_free(&head);
	http_fields_free(&trailers);
	return whole_length;
}

TEST(requests_are_read_the_same_in_pieces_of_any_size)
{
	const struct penstock_text expected =
	        TEXT("GET: /a?b=c\r\nfor: shop.example\r\nHost: shop.example\r\nAccept: */*\r\nEmpty: \r\n"
	             "POST: /b\r\nfor: other.example\r\nHost: a\r\nContent-Length: 5\r\nhello"
	             "PUT: /c\r\nfor: a\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n\rhiTrailer: z\r\n"
	             "HEAD: /\r\nfor: \r\n");
	for (size_t size = 1; size <= sizeof(requests); size++) {
		struct buffer story = { 0 };
		assert_int_equal(read_in_pieces(penstock_text(requests), size, NULL, &story), expected.length);
		assert_memory_equal(story.bytes, expected.bytes, expected.length);
		ps_buffer_free(&story);
	}
}

TEST(damaged_requests_are_judged_the_same_wherever_they_are_cut)
{
	static const char damage[] = "\r\n\r\n\t :;,/0159afH\"\0\x80";
	uint64_t seed = 2;
	for (int round = 0; round < 20000; round++) {
		char text[sizeof(requests)];
		memcpy(text, requests, sizeof(text));
		for (uint64_t hits = 1 + random_below(&seed, 3); hits--;)
			text[random_below(&seed, sizeof(text))] = damage[random_below(&seed, sizeof(damage))];
		const struct penstock_text damaged = { text, sizeof(text) };
		struct buffer whole = { 0 }, cut = { 0 };
		const size_t length = read_in_pieces(damaged, sizeof(text), NULL, &whole);
		assert_int_equal(read_in_pieces(damaged, 20, &seed, &cut), length);
		assert_memory_equal(buffer_text(&whole).bytes, buffer_text(&cut).bytes, length);
		ps_buffer_free(&whole);
		ps_buffer_free(&cut);
	}
}

/* Everything that the head and the parser say of it. Returns: whether it is whole. */
static bool describe_first_head(struct penstock_text text, llhttp_type_t type, size_t first_piece, struct buffer *story)
{
	struct http_parser parser;
	struct http_head head = { 0 };
	char *exact = memcpy(malloc(text.length), text.bytes, text.length);
	struct penstock_text input = { exact, first_piece };
	http_parser_init(&parser, type);
	bool is_whole = http_parser_read_head(&parser, &input, &head);
	input.length += text.length - first_piece;
	is_whole = is_whole || (!parser.error && http_parser_read_head(&parser, &input, &head));
	free(exact);
	const uint64_t facts[] = { input.length,     head.status,           head.is_http_1_0,
		                   head.keeps_alive, head.names_hop_fields, (uint64_t)head.body_length,
		                   head.kinds,       parser.stage };
	for (size_t i = 0; is_whole && i < sizeof(facts) / sizeof(*facts); i++)
		ps_buffer_printf(story, "fact: %llu\r\n", (unsigned long long)facts[i]);
	if (is_whole) {
		describe_head(story, &head);
		buffer_append(story, head.reason);
	}
	http_head_free(&head);
	return is_whole;
}

/* A head whose first byte comes alone goes to llhttp. */
TEST(a_plain_head_is_read_as_llhttp_reads_it)
{
	static const char *const heads[] = {
		"GET /a?b HTTP/1.1\r\nHost: a:1\r\nConnection: keep-alive\r\nX_y: \xc3\xa9 z\r\n\r\nGET",
		"POST /a HTTP/1.1\r\nhost: a\r\nContent-Length: 10\r\nConnection: Close\r\n\r\n",
		"PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nXontent-Length: 1\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a\r\nProxy-Connectiox: close\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nKeep-Alive: timeout=5\r\nXontent-Length: 1\r\n\r\n",
		"HTTP/1.1 304 Same\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n",
	};
	size_t whole_count = 0;
	for (size_t i = 0; i < sizeof(heads) / sizeof(*heads); i++) {
		const llhttp_type_t type = *heads[i] == 'H' ? HTTP_RESPONSE : HTTP_REQUEST;
		char text[128];
		const struct penstock_text changed = { text, strlen(heads[i]) };
		struct http_head plain = { 0 };
		assert_true(http_read_head_fast(penstock_text(heads[i]), type == HTTP_REQUEST, &plain));
		http_head_free(&plain);
		for (size_t change = 0; change < changed.length * 256; change++) {
			struct buffer at_once = { 0 }, cut = { 0 };
			memcpy(text, heads[i], changed.length);
			text[change / 256] = (char)change;
			whole_count += describe_first_head(changed, type, changed.length, &at_once);
			describe_first_head(changed, type, 1, &cut);
			assert_int_equal(at_once.length, cut.length);
			assert_memory_equal(buffer_text(&at_once).bytes, buffer_text(&cut).bytes, cut.length);
			ps_buffer_free(&at_once);
			ps_buffer_free(&cut);
		}
	}
	assert_true(whole_count > 10000);
}

TEST(numbers_of_every_length_are_written_as_printf_writes_them)
{
	uint64_t seed = 3;
	for (int round = 0; round < 20000; round++) {
		const uint64_t number = round < 10100 ? (uint64_t)round : random_below(&seed, UINT64_MAX) >> round % 64;
		char ours[DECIMAL_BYTES_MAX + 1], theirs[sizeof(ours)];
		*put_decimal(ours, number) = '\0';
		snprintf(theirs, sizeof(theirs), "%" PRIu64, number);
		assert_string_equal(ours, theirs);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_are_read_the_same_in_pieces_of_any_size),
		cmocka_unit_test(damaged_requests_are_judged_the_same_wherever_they_are_cut),
		cmocka_unit_test(a_plain_head_is_read_as_llhttp_reads_it),
		cmocka_unit_test(numbers_of_every_length_are_written_as_printf_writes_them),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
