#include "adjust.h"
#include "restart.h"

#define DAY PENSTOCK_DAY

TEST(a_fixed_window_is_topped_up_above_its_limit_until_it_ends)
{
	given_saved(RULE("algorithm: fixed-window, rate: 100/day, decimals: 2, cost: amount"));
	struct penstock_job job = { 0 };
	submit(&job, REQUEST("user", "a", "amount", "90"));
	assert_answer(top_up("50.50", USER("a")), "allow r 60.50");
	penstock_cancel(&job);
	restart(RULE("algorithm: fixed-window, rate: 100/day, decimals: 2, cost: amount"), 0);
	assert_answer(ASK("user", "a", "amount", "150.51"), "never r 150.50");
	assert_answer(ASK("user", "a", "amount", "120"), "allow r 30.50");
	assert_answer(ASK("user", "a", "amount", "31"), "deny r 30.50");
	assert_answer(top_up("1000", USER("a")), "allow r 1030.50");
	fixture.now_ns += DAY;
	assert_answer(ASK("user", "a", "amount", "1"), "allow r 99.00");
}

TEST(the_other_rates_get_back_at_most_what_they_used)
{
	for (const char *const *algorithm = NAMES("token-bucket", "leaky-bucket", "sliding-window"); *algorithm;
	     algorithm++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("algorithm: %s, rate: 100/day"), *algorithm);
		given(yaml);
		assert_answer(add_use("130", 0, USER("a")), "allow r 0");
		assert_answer(top_up("50", USER("a")), "allow r 20");
		assert_answer(top_up("500", USER("a")), "allow r 100");
	}
}

TEST(past_use_leaves_a_sliding_window_when_it_would_have)
{
	given_saved(RULE("algorithm: sliding-window, rate: 1000/30day"));
	restart(RULE("algorithm: sliding-window, rate: 1000/30day"), 0);
	assert_answer(add_use("100", 10 * DAY, USER("a")), "allow r 900");
	assert_answer(add_use("200", 25 * DAY, USER("a")), "allow r 700");
	assert_answer(add_use("300", 30 * DAY, USER("a")), "allow r 700");
	assert_answer(add_use("400", 0, USER("a")), "allow r 300");
	restart(RULE("algorithm: sliding-window, rate: 1000/30day"), 0);
	assert_int_equal(decide(costing("500", USER("a"))).retry_after_ns, 5 * DAY);
	assert_int_equal(decide(costing("600", USER("a"))).retry_after_ns, 20 * DAY);
	assert_int_equal(decide(costing("601", USER("a"))).retry_after_ns, 30 * DAY);
}

TEST(past_use_may_be_older_than_the_clock)
{
	given_saved(RULE("algorithm: sliding-window, rate: 1000/30day"));
	fixture.wall_step_ns = fixture.now_ns;
	fixture.now_ns = SECOND;
	assert_answer(add_use("1000", 10 * DAY, USER("a")), "allow r 0");
	restart(RULE("algorithm: sliding-window, rate: 1000/30day"), 0);
	assert_int_equal(decide(USER("a")).retry_after_ns, 20 * DAY);
}

TEST(past_use_counts_only_in_its_own_fixed_window)
{
	const struct bytes bytes = given_journal(RULE("algorithm: fixed-window, rate: 100/month"));
	assert_answer(add_use("10", 2 * DAY, USER("a")), "allow r 90");
	assert_answer(add_use("20", 5 * DAY, USER("a")), "allow r 90");
	assert_answer(top_up("15", USER("a")), "allow r 105");
	crash_and_start_from(bytes, RULE("algorithm: fixed-window, rate: 100/month"));
	assert_int_equal(count_allowed(200, USER("a")), 105);
}

TEST(a_refund_from_before_a_reset_leaves_later_charges_alone)
{
	for (const char *const *kind = NAMES("total: 3", "algorithm: fixed-window, rate: 3/day",
	                                     "algorithm: fixed-window, rate: 3/day, align: first-request",
	                                     "algorithm: sliding-window, rate: 3/day",
	                                     "algorithm: sliding-window, rate: 3/day, slots: 1");
	     *kind; kind++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("%s"), *kind);
		given(yaml);
		const struct penstock_request request = USER("a");
		struct penstock_job before[2] = { 0 }, after[3] = { 0 };
		for (size_t i = 0; i < LENGTH_OF(before); i++)
			submit(&before[i], request);
		assert_int_equal(penstock_forget(fixture.caller, &request, NULL), 0);
		for (size_t i = 0; i < LENGTH_OF(after); i++) {
			fixture.now_ns += MS;
			submit(&after[i], request);
		}
		for (size_t i = 0; i < LENGTH_OF(before); i++)
			penstock_cancel(&before[i]);
		assert_int_equal(count_allowed(9, request), 0);
		for (size_t i = 0; i < LENGTH_OF(after); i++)
			penstock_cancel(&after[i]);
		assert_int_equal(count_allowed(9, request), 3);
	}
}

TEST(an_adjustment_is_no_request)
{
	given(RULE("algorithm: fixed-window, rate: 1/day, block_for: 1h, cost: 1"));
	assert_answer(add_use("5", 0, USER("a")), "allow r 0");
	struct penstock_job job = { 0 };
	struct penstock_request request = costing("7", USER("a"));
	request.operation = PENSTOCK_TOP_UP;
	assert_int_equal(decide(request).status, -EINVAL);
	request.only_rule = penstock_rules_at(fixture.rules, 0);
	submit(&job, request);
	penstock_cancel(&job);
	assert_answer(decide(USER("a")), "allow r 2");
	assert_int_equal(top_up("0", USER("a")).status, -EINVAL);
	assert_holds(top_up("0.5", USER("a")).problem, "decimal places");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_fixed_window_is_topped_up_above_its_limit_until_it_ends),
		RULES_TEST(the_other_rates_get_back_at_most_what_they_used),
		RULES_TEST(past_use_leaves_a_sliding_window_when_it_would_have),
		RULES_TEST(past_use_may_be_older_than_the_clock),
		RULES_TEST(past_use_counts_only_in_its_own_fixed_window),
		RULES_TEST(a_refund_from_before_a_reset_leaves_later_charges_alone),
		RULES_TEST(an_adjustment_is_no_request),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
