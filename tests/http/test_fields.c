#include "test.h"

#include "http/h1/writer.h"

static void assert_written(const struct http_fields *fields, const char *expected)
{
	struct buffer text = { 0 };
	h1_write_fields(&text, fields);
	assert_false(text.failed);
	assert_int_equal(text.length, strlen(expected));
	assert_memory_equal(text.bytes, expected, text.length);
	ps_buffer_free(&text);
}

TEST(fields_are_written_in_the_order_they_were_added)
{
	struct http_fields fields = { 0 };
	http_fields_close_value(&fields, TEXT("Empty"));
	http_fields_add(&fields, TEXT("Vary"), TEXT("Origin"));
	http_fields_add_number(&fields, TEXT("Retry-After"), 17);
	buffer_append(http_fields_open_value(&fields), TEXT("a=b"));
	http_fields_close_value(&fields, TEXT("Set-Cookie"));
	assert_written(&fields, "Empty: \r\nVary: Origin\r\nRetry-After: 17\r\nSet-Cookie: a=b\r\n");
	http_fields_free(&fields);
}

TEST(composed_values_stay_whole_while_the_list_grows)
{
	struct http_fields fields = { 0 };
	struct buffer expected = { 0 };
	for (int round = 0; round < 2; round++) {
		http_fields_clear(&fields);
		buffer_clear(&expected);
		for (unsigned i = 0; i < 10000; i++) {
			http_fields_add_number(&fields, TEXT("N"), i);
			http_fields_add(&fields, TEXT("A"), TEXT("b"));
			ps_buffer_printf(&expected, "N: %u\r\nA: b\r\n", i);
		}
		assert_written(&fields, expected.bytes);
	}
	ps_buffer_free(&expected);
	http_fields_free(&fields);
}

TEST(a_list_that_lacked_memory_fails_the_message)
{
	const struct http_fields fields = { .values.failed = true };
	struct buffer text = { 0 };
	h1_write_fields(&text, &fields);
	assert_true(text.failed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fields_are_written_in_the_order_they_were_added),
		cmocka_unit_test(composed_values_stay_whole_while_the_list_grows),
		cmocka_unit_test(a_list_that_lacked_memory_fails_the_message),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
