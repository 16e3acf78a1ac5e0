#include "test.h"

#include <stdlib.h>

#include "server/http/parser.h"
#include "server/http/writer.h"

static const char requests[] = "GET /a?b=c HTTP/1.1\r\nHost: shop.example\r\nAccept:  */* \r\nEmpty:\r\n\r\n"
                               "POST http://other.example/b HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhello"
                               "PUT /c HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n"
                               "3;x=\"y\"\r\n\r\n\r\r\n2\r\nhi\r\n0\r\nTE: x\r\nTrailer: z\r\n\r\n"
                               "\r\nHEAD / HTTP/1.0\r\n\r\n";

static void describe_head(struct buffer *story, const struct http_head *head)
{
	http_write_field(story, head->method, head->target);
	http_write_field(story, SPAN("for"), head->host);
	for (size_t i = 0; i < head->field_count; i++) {
		const struct span value = head->fields[i].value;
		for (size_t at = 0; at < value.length; at++)
			assert_true(value.at[at] && value.at[at] != '\r' && value.at[at] != '\n');
		http_write_field(story, head->fields[i].name, value);
	}
}

/* Each piece has an allocation of its own, so that the sanitizers see any read beyond it.
 * Returns: the length of the story up to the end of its last whole message. */
static size_t read_in_pieces(struct span text, size_t most, uint64_t *seed, struct buffer *story)
{
	struct http_parser parser;
	struct http_head head = { 0 };
	struct buffer trailers = { 0 };
	size_t whole_length = 0;
	http_parser_init(&parser, HTTP_REQUEST);
	while (text.length && !parser.error) {
		const size_t wanted = seed ? 1 + random_below(seed, most) : most;
		const size_t length = wanted < text.length ? wanted : text.length;
		char *piece = malloc(length);
		memcpy(piece, text.at, length);
		text = span_after(text, length);
		for (struct span input = { piece, length }; input.length && !parser.error;) {
			if (parser.stage != STAGE_HEAD)
				buffer_append(story, http_parser_read_body(&parser, &input, &trailers));
			else if (http_parser_read_head(&parser, &input, &head))
				describe_head(story, &head);
			else
				continue;
			http_head_clear(&head);
			if (parser.stage != STAGE_HEAD || parser.error)
				continue;
			buffer_append(story, buffer_span(&trailers));
			buffer_clear(&trailers);
			whole_length = story->length;
		}
		free(piece);
	}
	http_head_free(&head);
	buffer_free(&trailers);
	return whole_length;
}

TEST(requests_are_read_the_same_in_pieces_of_any_size)
{
	const struct span expected =
	        SPAN("GET: /a?b=c\r\nfor: shop.example\r\nHost: shop.example\r\nAccept: */*\r\nEmpty: \r\n"
	             "POST: /b\r\nfor: other.example\r\nHost: a\r\nContent-Length: 5\r\nhello"
	             "PUT: /c\r\nfor: a\r\nHost: a\r\nTransfer-Encoding: Chunked\r\n\r\n\rhiTrailer: z\r\n"
	             "HEAD: /\r\nfor: \r\n");
	for (size_t size = 1; size <= sizeof(requests); size++) {
		struct buffer story = { 0 };
		assert_int_equal(read_in_pieces(span_of(requests), size, NULL, &story), expected.length);
		assert_memory_equal(story.bytes, expected.at, expected.length);
		buffer_free(&story);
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
		const struct span damaged = { text, sizeof(text) };
		struct buffer whole = { 0 }, cut = { 0 };
		const size_t length = read_in_pieces(damaged, sizeof(text), NULL, &whole);
		assert_int_equal(read_in_pieces(damaged, 20, &seed, &cut), length);
		assert_memory_equal(buffer_span(&whole).at, buffer_span(&cut).at, length);
		buffer_free(&whole);
		buffer_free(&cut);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_are_read_the_same_in_pieces_of_any_size),
		cmocka_unit_test(damaged_requests_are_judged_the_same_wherever_they_are_cut),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
