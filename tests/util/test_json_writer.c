#include <math.h>

#include "test.h"
#include "util/json_writer.h"

static void assert_written(struct buffer *out, const char *expected)
{
	buffer_append_bytes(out, "", 1);
	assert_string_equal(buffer_text(out).bytes, expected);
	ps_buffer_free(out);
}

TEST(commas_go_between_values_at_every_depth)
{
	struct buffer out = { 0 };
	struct json_writer json = { .out = &out };
	json_write_open(&json, NULL, '{');
	json_write_open(&json, "empty", '[');
	json_write_close(&json, ']');
	json_write_open(&json, "items", '[');
	json_write_unsigned(&json, NULL, UINT64_MAX);
	json_write_bool(&json, NULL, false);
	json_write_string(&json, NULL, NULL);
	json_write_close(&json, ']');
	json_write_optional(&json, "absent", NULL);
	ps_json_write_double(&json, "two", 2);
	ps_json_write_double(&json, "tenth", 0.1);
	ps_json_write_double(&json, "infinite", INFINITY);
	json_write_close(&json, '}');
	assert_written(&out, "{\"empty\":[],\"items\":[18446744073709551615,false,null],\"two\":2.0,\"tenth\":0.1,"
	                     "\"infinite\":null}");
}

TEST(any_bytes_make_a_valid_string)
{
	struct buffer out = { 0 };
	ps_json_append_string(&out, TEXT("\"\\\n\0\x1f é\xff\xc3"));
	assert_written(&out, "\"\\\"\\\\\\n\\u0000\\u001F é\xef\xbf\xbd\xef\xbf\xbd\"");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(commas_go_between_values_at_every_depth),
		cmocka_unit_test(any_bytes_make_a_valid_string),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
