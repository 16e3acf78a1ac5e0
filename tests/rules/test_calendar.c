#include "restart.h"

#define FIXED(settings) RULE("algorithm: fixed-window, " settings)
#define SINCE(date) REQUEST("user", "a", "since", date)

/* Uses up the key's window, and moves the clock to its end, which must be at that time. */
static void assert_window_ends(struct penstock_request request, const char *time)
{
	assert_int_equal(count_allowed(3, request), 1);
	fixture.now_ns += decide(request).retry_after_ns;
	assert_int_equal(fixture_unix(NULL), time_of(time));
}

TEST(years_and_quarters_follow_the_calendar)
{
	given(FIXED("rate: 1/year"));
	assert_window_ends(USER("a"), "2028-01-01");
	assert_window_ends(USER("a"), "2029-01-01");
	given(FIXED("rate: 1/quarter, timezone: America/New_York"));
	assert_window_ends(USER("a"), "2027-04-01T00:00-04:00");
	given(FIXED("rate: 1/6months"));
	assert_window_ends(USER("a"), "2027-07-01");
	given_saved(FIXED("rate: 1/5years"));
	assert_window_ends(USER("a"), "2030-01-01");
	assert_int_equal(count_allowed(3, USER("a")), 1);
	restart(FIXED("rate: 1/5years"), 3 * PENSTOCK_PERIOD_MAX);
	assert_int_equal(fixture_unix(NULL) + decide(USER("a")).retry_after_ns, time_of("2035-01-01"));
	assert_refused_file(RULE("algorithm: sliding-window, rate: 1/2years"), "from 1 ms to a year");
}

TEST(a_year_that_was_stored_as_365_days_lasts_until_the_new_year)
{
	given_saved(FIXED("rate: 1/365day"));
	assert_int_equal(count_allowed(3, USER("a")), 1);
	assert_true(fixture.now_ns + decide(USER("a")).retry_after_ns < time_of("2027-12-31"));
	restart(FIXED("rate: 1/year"), 0);
	assert_int_equal(fixture_unix(NULL) + decide(USER("a")).retry_after_ns, time_of("2028-01-01"));
}

TEST(a_billing_month_starts_on_the_last_day_of_a_short_one)
{
	given(FIXED("rate: 1/month, billing_date: since"));
	assert_window_ends(SINCE("2024-08-31"), "2027-01-31");
	assert_window_ends(SINCE("2024-08-31"), "2027-02-28");
	assert_window_ends(SINCE("31"), "2027-03-31");
	assert_window_ends(SINCE("31"), "2027-04-30");
	assert_window_ends(USER("a"), "2027-05-01");
}

TEST(a_billing_year_starts_on_the_anniversary)
{
	given(FIXED("rate: 1/year, billing_date: since"));
	assert_window_ends(SINCE("2024-02-29"), "2027-02-28");
	assert_window_ends(SINCE("2024-02-29"), "2028-02-29");
}

TEST(an_instant_gives_its_date_in_the_rules_zone)
{
	given(FIXED("rate: 1/month, billing_date: since, timezone: Asia/Shanghai"));
	assert_window_ends(SINCE("2026-03-09T20:00:00Z"), "2027-01-10T00:00+08:00");
	assert_window_ends(SINCE("1773086400"), "2027-02-10T00:00+08:00");
	assert_window_ends(SINCE("2026-03-09T20:00:00"), "2027-03-09T00:00+08:00");
}

TEST(a_changed_date_does_not_end_the_window_early)
{
	const struct bytes bytes = given_journal(FIXED("rate: 1/month, billing_date: since"));
	assert_int_equal(count_allowed(3, SINCE("3")), 1);
	crash_and_start_from(bytes, FIXED("rate: 1/month, billing_date: since"));
	restart(FIXED("rate: 1/month, billing_date: since"), 0);
	fixture.now_ns += decide(SINCE("5")).retry_after_ns;
	assert_int_equal(fixture_unix(NULL), time_of("2027-02-03"));
	assert_window_ends(SINCE("5"), "2027-02-05");
}

TEST(a_bad_date_is_a_bad_request)
{
	given(FIXED("rate: 1/month, billing_date: since"));
	for (const char *const *date = NAMES("2027-02-30", "32", "0", "soon", "20271340", "1773086400000"); *date;
	     date++)
		assert_holds(decide(SINCE(*date)).problem, "since is not a date");
	assert_refused_file(FIXED("rate: 1/30day, billing_date: since"), "by the month, quarter or year");
	assert_refused_file(FIXED("rate: 1/month, billing_date: header.since"), "is set by the client");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(years_and_quarters_follow_the_calendar),
		RULES_TEST(a_year_that_was_stored_as_365_days_lasts_until_the_new_year),
		RULES_TEST(a_billing_month_starts_on_the_last_day_of_a_short_one),
		RULES_TEST(a_billing_year_starts_on_the_anniversary),
		RULES_TEST(an_instant_gives_its_date_in_the_rules_zone),
		RULES_TEST(a_changed_date_does_not_end_the_window_early),
		RULES_TEST(a_bad_date_is_a_bad_request),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
