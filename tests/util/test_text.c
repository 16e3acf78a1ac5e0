#include <iconv.h>

#include "test.h"
#include "util/percent.h"
#include "util/utf8.h"

static void assert_decodes(const char *coded, bool plus_is_space, const char *expected, bool is_valid)
{
	char bytes[32] = "";
	memcpy(bytes, coded, strlen(coded) + 1);
	assert_int_equal(percent_is_valid(penstock_text(bytes)), is_valid);
	bytes[percent_decode(penstock_text(bytes), plus_is_space, bytes)] = 0;
	assert_string_equal(bytes, expected);
}

TEST(escapes_are_decoded_once_and_broken_ones_are_kept)
{
	assert_decodes("a%2fb%2F+", false, "a/b/+", true);
	assert_decodes("a+%2B%2541", true, "a +%41", true);
	assert_decodes("%u0041", false, "%u0041", false);
	assert_decodes("%41%4", false, "A%4", false);
}

TEST(utf8_is_read_as_the_c_library_reads_it)
{
	static const unsigned char edges[] = { 0,    'a',  0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc1,
		                               0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xf8, 0xff };
	iconv_t converter = iconv_open("UTF-32LE", "UTF-8");
	uint64_t seed = 1;
	for (int i = 0; i < 200000; i++) {
		char bytes[UTF8_BYTES_MAX], again[UTF8_BYTES_MAX];
		const size_t length = 1 + random_below(&seed, sizeof(bytes));
		for (size_t at = 0; at < length; at++)
			bytes[at] = (char)edges[random_below(&seed, sizeof(edges))];
		uint32_t code = 0;
		size_t left = length, room = sizeof(code);
		iconv(converter, &(char *){ bytes }, &left, &(char *){ (char *)&code }, &room);

		struct penstock_text text = { bytes, length };
		assert_int_equal(utf8_take(&text), room ? -1 : (long)code);
		assert_int_equal(text.length, room ? length - 1 : left);
		assert_true(room ||
		            text_equal(text_between(again, put_utf8(again, code)), text_between(bytes, text.bytes)));
	}
	iconv_close(converter);
}

TEST(a_number_is_only_digits_and_within_its_bound)
{
	assert_int_equal(text_number(TEXT("0065535"), 65535), 65535);
	assert_int_equal(text_number(TEXT("65536"), 65535), -1);
	assert_int_equal(text_number(TEXT("99999999999999999999999"), 65535), -1);
	assert_int_equal(text_number(TEXT("+1"), 65535), -1);
	assert_int_equal(text_number(TEXT(""), 65535), -1);
}

TEST(a_suffix_is_dropped_in_any_case_and_only_if_it_is_there)
{
	struct penstock_text text = TEXT("ld+JSON");
	assert_false(text_drop_suffix(&text, "+xml"));
	assert_true(text_drop_suffix(&text, "+json"));
	assert_false(text_drop_suffix(&text, "+json"));
	assert_true(text_equal(text, TEXT("ld")));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(escapes_are_decoded_once_and_broken_ones_are_kept),
		cmocka_unit_test(utf8_is_read_as_the_c_library_reads_it),
		cmocka_unit_test(a_number_is_only_digits_and_within_its_bound),
		cmocka_unit_test(a_suffix_is_dropped_in_any_case_and_only_if_it_is_there),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
