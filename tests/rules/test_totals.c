#include "adjust.h"
#include "penstock/protection.h"
#include "restart.h"

static void report(struct penstock_job *job, unsigned status)
{
	penstock_report_outcome(job, &(struct penstock_report){ .status = status });
}

TEST(a_total_never_refills)
{
	given(RULE("total: 3"));
	assert_answer(decide(costing("4", USER("a"))), "never r 3");
	assert_int_equal(count_allowed(5, USER("a")), 3);
	fixture.now_ns += 20 * PENSTOCK_PERIOD_MAX;
	assert_int_equal(admit_users(0, 5000), 5000);
	assert_answer(decide(USER("a")), "never r 0");
}

TEST(it_is_denied_until_the_open_charges_are_final)
{
	given(RULE("total: 2, refund: [4xx]"));
	struct penstock_job jobs[3] = { 0 };
	submit(&jobs[0], USER("a"));
	submit(&jobs[1], USER("a"));
	assert_answer(decide(USER("a")), "deny r 0");
	assert_int_equal(decide(USER("a")).retry_after_ns, SECOND);
	assert_int_equal(decide(USER("a")).outcomes->refill_ns, 0);

	report(&jobs[0], 200);
	penstock_finish(&jobs[0]);
	assert_answer(decide(USER("a")), "deny r 0");
	assert_answer(decide(costing("2", USER("a"))), "never r 0");
	report(&jobs[1], 409);
	penstock_finish(&jobs[1]);
	submit(&jobs[2], USER("a"));
	assert_answer(jobs[2].answer, "allow r 0");
	assert_answer(decide(USER("a")), "deny r 0");
	penstock_finish(&jobs[2]);
	assert_answer(decide(USER("a")), "never r 0");
}

TEST(a_charge_is_closed_only_once)
{
	given(RULE("total: 2, refund: [4xx]"));
	struct penstock_job jobs[2] = { 0 };
	submit(&jobs[0], USER("a"));
	submit(&jobs[1], USER("a"));
	report(&jobs[0], 200);
	penstock_cancel(&jobs[0]);
	assert_answer(decide(USER("a")), "allow r 0");
	assert_answer(decide(USER("a")), "deny r 0");
	penstock_finish(&jobs[1]);
	assert_answer(decide(USER("a")), "never r 0");
}

TEST(an_open_charge_lapses_and_can_still_be_refunded)
{
	given(RULE("total: 2"));
	struct penstock_job early = { 0 }, late = { 0 };
	struct penstock_request request = USER("a");
	request.open_ns = 10 * SECOND;
	submit(&early, request);
	fixture.now_ns += 10 * SECOND;
	submit(&late, request);
	penstock_finish(&early);
	assert_answer(decide(USER("a")), "deny r 0");
	fixture.now_ns += 10 * SECOND;
	assert_answer(decide(USER("a")), "never r 0");
	penstock_cancel(&late);
	assert_answer(decide(USER("a")), "allow r 0");
}

TEST(a_refund_after_a_reset_makes_no_stock)
{
	given(RULE("total: 2"));
	struct penstock_job job = { 0 };
	const struct penstock_request request = USER("a");
	submit(&job, request);
	assert_int_equal(penstock_forget(fixture.caller, &request, NULL), 0);
	penstock_cancel(&job);
	assert_int_equal(count_allowed(5, USER("a")), 2);
}

TEST(a_total_of_nothing_can_be_restocked)
{
	given(RULE("total: 0, overrides: {b: 1, c: unlimited, d: {total: 2}}"));
	assert_answer(decide(USER("a")), "never r 0");
	assert_answer(top_up("5", USER("a")), "allow r 5");
	assert_int_equal(count_allowed(9, USER("a")), 5);
	assert_int_equal(count_allowed(9, USER("b")), 1);
	assert_int_equal(count_allowed(9, USER("c")), 9);
	assert_int_equal(count_allowed(9, USER("d")), 2);
}

TEST(what_is_sold_outlasts_reloads_restarts_and_crashes)
{
	given_saved(RULE("total: 10"));
	assert_int_equal(count_allowed(6, USER("a")), 6);
	top_up("2", USER("a"));
	change_to(RULE("total: 3"));
	assert_answer(decide(USER("a")), "never r 0");
	change_to("rules: [{name: other, total: 1}]");
	fixture.now_ns += 2 * PENSTOCK_PERIOD_MAX;
	restart(RULE("total: 20"), 2 * PENSTOCK_PERIOD_MAX);
	assert_int_equal(count_allowed(99, USER("a")), 16);

	const struct bytes bytes = given_journal(RULE("total: 10"));
	assert_int_equal(count_allowed(4, USER("a")), 4);
	top_up("100", USER("a"));
	crash_and_start_from(bytes, RULE("total: 10"));
	change_to(RULE("total: 10, decimals: 2"));
	assert_int_equal(count_allowed(999, USER("a")), 106);
}

TEST(a_total_takes_no_settings_of_a_rate)
{
	assert_refused_file(RULE("total: 1, rate: 1/s"), "`rate` cannot go with a `total`");
	assert_refused_file(RULE("total: 1, algorithm: token-bucket"), "`algorithm` cannot go with a `total`");
	assert_refused_file(RULE("total: 1, concurrency: 1"), "total");
	assert_refused_file("rules: [{name: r, total: 1, breaker: {failure_count: 1}, ramp: 1}]", "ramp");
	assert_refused_file(RULE("total: 5/day"), "never refills");
	assert_refused_file(RULE("total: -1"), "is negative");
	assert_refused_file(RULE("total: 1, overrides: {a: {rate: 1/s}}"), "rate");
	assert_refused_file(RULE("total: 1, block_for: 1h"), "`block_for` cannot go with a `total`");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_total_never_refills),
		RULES_TEST(it_is_denied_until_the_open_charges_are_final),
		RULES_TEST(a_charge_is_closed_only_once),
		RULES_TEST(an_open_charge_lapses_and_can_still_be_refunded),
		RULES_TEST(a_refund_after_a_reset_makes_no_stock),
		RULES_TEST(a_total_of_nothing_can_be_restocked),
		RULES_TEST(what_is_sold_outlasts_reloads_restarts_and_crashes),
		RULES_TEST(a_total_takes_no_settings_of_a_rate),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
