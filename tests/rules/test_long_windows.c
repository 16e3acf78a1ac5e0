#include "restart.h"

#define DAY PENSTOCK_DAY
#define MONTHLY RULE("algorithm: sliding-window, rate: 200000/30day")
#define BUSY_HOURS 720

static void use_up_hour_by_hour(const char *user)
{
	for (int hour = 0; hour < BUSY_HOURS; hour++, fixture.now_ns += PENSTOCK_HOUR)
		assert_int_equal(count_allowed(1, costing("250", USER(user))), 1);
	fixture.now_ns -= PENSTOCK_HOUR;
	assert_int_equal(count_allowed(1, costing("20000", USER(user))), 1);
}

/* After use_up_hour_by_hour(), an exact window gives 250 back each hour. Returns: the most that this one is late. */
static int64_t lateness_ns(const char *user)
{
	int64_t most_ns = 0;
	for (int hours = 1; hours < BUSY_HOURS; hours++) {
		struct penstock_request request = USER(user);
		request.cost.units = 250 * (uint64_t)hours;
		const int64_t late_ns = decide(request).retry_after_ns - hours * PENSTOCK_HOUR;
		assert_true(late_ns >= 0);
		most_ns = later(most_ns, late_ns);
	}
	return most_ns;
}

TEST(a_long_window_is_at_most_one_percent_late)
{
	given_saved(MONTHLY);
	use_up_hour_by_hour("a");
	assert_in_range(lateness_ns("a"), 1, 30 * DAY / 100);
	restart(MONTHLY, 0);
	change_to(RULE("algorithm: sliding-window, rate: 200000/30day, overrides: {b: 1/s}"));
	assert_in_range(lateness_ns("a"), 1, 30 * DAY / 100);
}

TEST(it_is_exact_up_to_a_count_of_100)
{
	given(RULE("algorithm: sliding-window, rate: 100/day"));
	for (int i = 0; i < 100; i++, fixture.now_ns += SECOND)
		decide(USER("a"));
	assert_int_equal(decide(USER("a")).retry_after_ns, DAY - 100 * SECOND);
}

TEST(keys_with_few_charges_take_no_more_memory_than_under_ten_slots)
{
	given_saved("memory: 2MiB\n" RULE("algorithm: sliding-window, rate: 200000/30day, slots: 10"));
	const unsigned fitting = admit_users(0, 20000);
	assert_in_range(fitting, 5000, 19999);
	restart("memory: 2MiB\n" MONTHLY, 0);
	assert_answer(decide(USER("0")), "allow r 199998");
	given("memory: 2MiB\n" MONTHLY);
	assert_int_equal(admit_users(0, 20000), fitting);
}

TEST(without_memory_for_more_records_it_is_later_but_never_early)
{
	given("memory: 256KiB\n" MONTHLY);
	for (int day = 0; day < 30; day++, fixture.now_ns += DAY)
		assert_int_equal(admit_users(0, 300), 300);
	use_up_hour_by_hour("a");
	assert_in_range(lateness_ns("a"), 30 * DAY / 100 + 1, 30 * DAY / 5);

	/* Expired keys give their records' memory back. */
	fixture.now_ns += 30 * DAY;
	assert_int_equal(admit_users(1000, 300), 300);
	use_up_hour_by_hour("b");
	assert_in_range(lateness_ns("b"), 1, 30 * DAY / 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_long_window_is_at_most_one_percent_late),
		RULES_TEST(it_is_exact_up_to_a_count_of_100),
		RULES_TEST(keys_with_few_charges_take_no_more_memory_than_under_ten_slots),
		RULES_TEST(without_memory_for_more_records_it_is_later_but_never_early),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
