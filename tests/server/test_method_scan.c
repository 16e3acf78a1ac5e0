#include "test.h"

#include "server/frontend/method_scan.h"

static uint64_t scan_in_pieces(const char *type, struct penstock_text body, size_t size)
{
	struct http_head head = { .method = TEXT("POST"), .body_length = (int64_t)body.length };
	struct method_scan scan;
	assert_true(http_head_add(&head, TEXT("Content-Type"), penstock_text(type)));
	method_scan_start(&scan, method_scan_formats(&head));
	http_head_free(&head);
	for (size_t length; body.length; body = text_from(body, length)) {
		length = size < body.length ? size : body.length;
		method_scan_feed(&scan, (struct penstock_text){ body.bytes, length });
	}
	return method_scan_result(&scan);
}

TEST(a_method_is_found_in_pieces_of_any_size)
{
	static const char *const bodies[][2] = {
		{ "application/x-www-form-urlencoded",
		  "note=_method%3DPUT+and+so+on+and+on&%5Fmethod=%44elete&a=PATCH" },
		{ "application/json",
		  "{\"a\": [{\"_method\": \"PUT\"}], \"a longer name\": \"\\\", \\\"_method\\\":\\\"PATCH\\\\\","
		  " \"\\u005fmethod\": \"DELETE\"}" },
		{ "multipart/form-data; boundary=b",
		  "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nPUT\r\nname=_method\r\nPATCH\r\n- some - "
		  "text\r\n"
		  "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--\r\n" },
	};
	for (size_t i = 0; i < sizeof(bodies) / sizeof(*bodies); i++)
		for (size_t size = 1; size <= strlen(bodies[i][1]); size++)
			assert_int_equal(scan_in_pieces(bodies[i][0], penstock_text(bodies[i][1]), size),
			                 method_named(TEXT("DELETE")));
}

#define FORM "application/x-www-form-urlencoded"

TEST(padding_hides_no_method_and_a_long_name_invents_none)
{
	static const struct {
		const char *type, *start, *padding, *end, *method;
	} cases[] = {
		{ FORM, "", "+", "_method=DELETE", "DELETE" },
		{ FORM, "+", "%20", "%5fmethod=DELETE", "DELETE" },
		{ FORM, "", "%5B", "_method]=DELETE", "DELETE" },
		{ FORM, "_method%00", "x", "=DELETE", "DELETE" },
		{ FORM, "a=", "x", "&_method=opt%C4%B1on%C5%BF", "OPTIONS" },
		{ FORM, "_method=", "+%20", "DELETE", "DELETE" },
		{ FORM, "_method=DELETE", "%00%0a", "&a=b", "DELETE" },
		{ FORM, "order", "%5Bline%5D", "=delete", "" },
		{ FORM, "_method%5B", "x", "%5D=delete", "" },
		{ FORM, "_method=DELETE", "x", "", "" },
		{ "application/json", "{\"_method\"", " ", ": \"DELETE\"}", "DELETE" },
		{ "application/json", "{\"a\": \"", "\\\"", "\", \"_method\": \"DELETE\"}", "DELETE" },
		{ "application/json", "{\"_method", "x", "\": \"DELETE\"}", "" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		char body[4096], *end = stpcpy(body, cases[i].start);
		for (int repeat = 0; repeat < 300; repeat++)
			end = stpcpy(end, cases[i].padding);
		end = stpcpy(end, cases[i].end);
		for (size_t size = 1; size < sizeof(body); size *= 3)
			assert_int_equal(scan_in_pieces(cases[i].type, text_between(body, end), size),
			                 method_named(penstock_text(cases[i].method)));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_method_is_found_in_pieces_of_any_size),
		cmocka_unit_test(padding_hides_no_method_and_a_long_name_invents_none),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
