#include "test.h"
#include "util/wire.h"

TEST(numbers_are_little_endian_and_a_short_read_fails_for_good)
{
	char bytes[3];
	assert_ptr_equal(wire_put(bytes, 0x04fe0201, sizeof(bytes)), bytes + sizeof(bytes));
	assert_memory_equal(bytes, "\x01\x02\xfe", sizeof(bytes));
	assert_true(wire_get(bytes, sizeof(bytes)) == 0xfe0201);

	struct wire_reader wire = { .rest = BYTES_OF(bytes) };
	assert_int_equal(wire_take(&wire, 2), 0x0201);
	assert_false(wire.failed);
	assert_int_equal(wire_take(&wire, 2), 0);
	assert_int_equal(wire_take(&wire, 1), 0);
	assert_true(wire.failed);
}

static void assert_varint(uint64_t number, struct penstock_text expected)
{
	char bytes[VARINT_BYTES_MAX];
	struct wire_reader wire = { .rest = text_between(bytes, wire_put_varint(bytes, number)) };
	assert_true(text_equal(wire.rest, expected));
	assert_int_equal(wire_take_varint(&wire), number);
	assert_false(wire.failed || wire.rest.length);
}

TEST(a_varint_has_seven_bits_in_each_byte)
{
	assert_varint(0, TEXT("\0"));
	assert_varint(127, TEXT("\x7f"));
	assert_varint(128, TEXT("\x80\x01"));
	assert_varint(UINT64_MAX, TEXT("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"));
}

TEST(a_varint_that_is_cut_short_or_too_long_fails)
{
	struct wire_reader cut = { .rest = TEXT("\x80") };
	struct wire_reader endless = { .rest = TEXT("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01") };
	wire_take_varint(&cut);
	wire_take_varint(&endless);
	assert_true(cut.failed && endless.failed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers_are_little_endian_and_a_short_read_fails_for_good),
		cmocka_unit_test(a_varint_has_seven_bits_in_each_byte),
		cmocka_unit_test(a_varint_that_is_cut_short_or_too_long_fails),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
