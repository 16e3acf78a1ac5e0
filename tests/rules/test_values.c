#include <time.h>

#include "fixture.h"

static const char *amount(const char *text)
{
	static char buffer[PENSTOCK_AMOUNT_SIZE];
	struct penstock_amount parsed;
	const char *problem = ps_parse_amount(penstock_text(text), &parsed);
	return problem ? problem : penstock_amount_format(parsed, buffer);
}

TEST(decimals_are_read_exactly)
{
	static const char *const cases[][2] = {
		{ "0", "0" },
		{ "0.000", "0" },
		{ " 12.50 ", "12.5" },
		{ "+.05", "0.05" },
		{ "100", "100" },
		{ "1.25e3", "1250" },
		{ "125E-2", "1.25" },
		{ "0e999999999999999999999", "0" },
		{ "9007199254740993", "9007199254740993" },
		{ "1.0000000000000000000000000000", "1" },
		{ "0000000000000000000000000007", "7" },
		{ "1.0000000000000000000000000001", "has too many digits" },
		{ "1e-400", "has too many digits" },
		{ "1e400", "is too large" },
		{ "18446744073709551615", "is too large" },
		{ "-1", "is negative" },
		{ "", "is empty" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++)
		assert_string_equal(amount(cases[i][0]), cases[i][1]);
	for (const char *const *bad = NAMES("1,000", "0x10", "NaN", ".", "1e", "1 2", "+-1"); *bad; bad++)
		assert_holds(amount(*bad), "is not a number");
}

TEST(scaling_never_rounds)
{
	uint64_t units = 0;
	assert_null(ps_amount_scale((struct penstock_amount){ 12500, 3 }, 2, &units));
	assert_int_equal(units, 1250);
	assert_holds(ps_amount_scale((struct penstock_amount){ 12501, 3 }, 2, &units), "decimal places");
	assert_null(ps_amount_scale((struct penstock_amount){ PENSTOCK_COUNT_MAX, 0 }, 0, &units));
	assert_holds(ps_amount_scale((struct penstock_amount){ PENSTOCK_COUNT_MAX + 1, 0 }, 0, &units), "too large");
}

TEST(seconds_keep_every_nanosecond)
{
	int64_t ns = 0;
	assert_null(ps_parse_seconds(penstock_text("1798777251.1234567899999"), &ns));
	assert_int_equal(ns, 1798777251123456789);
	assert_holds(ps_parse_seconds(penstock_text("1798777251000"), &ns), "too large");
}

TEST(durations_need_a_unit)
{
	static const struct {
		const char *text;
		int64_t ns;
	} cases[] = {
		{ "250ms", 250 * MS }, { "1.5 S", 1500 * MS },        { "10m", 600 * SECOND },
		{ "0s", 0 },           { "1h 30min", 5400 * SECOND }, { "2 days", 2 * PENSTOCK_DAY },
	};
	int64_t ns = -1;
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		assert_null(ps_parse_duration(penstock_text(cases[i].text), &ns));
		assert_int_equal(ns, cases[i].ns);
	}
	for (const char *const *bad = NAMES("30", "0", "", "s", "-1s", "1M", "0.1ns", "999years", "1h30"); *bad; bad++)
		assert_non_null(ps_parse_duration(penstock_text(*bad), &ns));
}

TEST(rates_know_their_calendar_unit)
{
	static const struct {
		const char *text;
		struct rate rate;
	} cases[] = {
		{ "7/3s", { { 7, 0 }, 3 * SECOND, CALENDAR_NONE, 0 } },
		{ "20 / 250ms", { { 20, 0 }, 250 * MS, CALENDAR_NONE, 0 } },
		{ "0/s", { { 0, 0 }, SECOND, CALENDAR_NONE, 0 } },
		{ "12.5/Day", { { 125, 1 }, PENSTOCK_DAY, CALENDAR_DAY, 0 } },
		{ "5/24h", { { 5, 0 }, PENSTOCK_DAY, CALENDAR_NONE, 0 } },
		{ "5/1month", { { 5, 0 }, 30 * PENSTOCK_DAY, CALENDAR_MONTH, 1 } },
		{ "5/quarter", { { 5, 0 }, 90 * PENSTOCK_DAY, CALENDAR_MONTH, 3 } },
		{ "5/2years", { { 5, 0 }, 730 * PENSTOCK_DAY, CALENDAR_MONTH, 24 } },
		{ "5/1.5month", { { 5, 0 }, 45 * PENSTOCK_DAY, CALENDAR_NONE, 0 } },
	};
	struct rate rate;
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		assert_null(ps_parse_rate(penstock_text(cases[i].text), &rate));
		assert_int_equal(rate.count.units, cases[i].rate.count.units);
		assert_int_equal(rate.count.decimals, cases[i].rate.count.decimals);
		assert_int_equal(rate.period_ns, cases[i].rate.period_ns);
		assert_int_equal(rate.unit, cases[i].rate.unit);
		assert_int_equal(rate.months, cases[i].rate.months);
	}
	for (const char *const *bad =
	             NAMES("5", "5/", "/s", "5/10", "-1/s", "5/0s", "5/us", "5/11years", "5/400days", "1,000/s");
	     *bad; bad++)
		assert_non_null(ps_parse_rate(penstock_text(*bad), &rate));
}

TEST(sizes_tell_binary_from_decimal)
{
	size_t bytes = 0;
	assert_null(ps_parse_size(penstock_text("256MiB"), &bytes));
	assert_int_equal(bytes, 256 << 20);
	assert_null(ps_parse_size(penstock_text("1.5 gb"), &bytes));
	assert_int_equal(bytes, 1500000000);
	assert_non_null(ps_parse_size(penstock_text("MiB"), &bytes));
}

TEST(times_agree_with_the_c_library)
{
	uint64_t seed = 1;
	for (int i = 0; i < 10000; i++) {
		const time_t second = (time_t)random_below(&seed, PENSTOCK_TIME_MAX / SECOND);
		char text[40];
		struct tm fields;
		strftime(text, sizeof(text), i % 2 ? "%FT%TZ" : "%Y%m%dT%H%M%S+0000", gmtime_r(&second, &fields));
		assert_int_equal(time_of(text), second * SECOND);
	}
	assert_int_equal(time_of("2027-06-18 09:50:00.25+08:00"), time_of("2027-06-18T01:50Z") + 250 * MS);
	assert_int_equal(time_of("2027-06-17T24:00-03"), time_of("2027-06-18T03:00Z"));
	int64_t ns;
	bool has_offset;
	for (const char *const *bad = NAMES("2027-02-29", "2027-13-01", "1969-12-31", "9999-01-01", "2027-01-01T25:00",
	                                    "2027-01-01T10:00+8", "01/02/2027", "1798777251");
	     *bad; bad++)
		assert_non_null(ps_parse_time(penstock_text(*bad), &ns, &has_offset));
}

static bool in_range(const char *address, const char *range_text)
{
	struct ip ip;
	struct ip_range range;
	assert_true(ps_parse_ip(penstock_text(address), &ip));
	assert_null(ps_parse_ip_range(penstock_text(range_text), &range));
	return ps_ip_in_range(&ip, &range);
}

TEST(ranges_hold_addresses_in_any_spelling)
{
	assert_true(in_range("10.127.0.1:443", "10.0.0.0/9"));
	assert_false(in_range("10.128.0.1", "10.0.0.0/9"));
	assert_true(in_range("::FFFF:a00:1", "10.0.0.1"));
	assert_true(in_range("[fe80::1%eth0]:80", "fe80::/10"));
	assert_false(in_range("10.0.0.1", "::/0"));
	assert_false(in_range("::1", "0.0.0.0/0"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(decimals_are_read_exactly),      RULES_TEST(scaling_never_rounds),
		RULES_TEST(seconds_keep_every_nanosecond),  RULES_TEST(durations_need_a_unit),
		RULES_TEST(rates_know_their_calendar_unit), RULES_TEST(sizes_tell_binary_from_decimal),
		RULES_TEST(times_agree_with_the_c_library), RULES_TEST(ranges_hold_addresses_in_any_spelling),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
