/* Settling a job from its receipt alone. */
#include "change.h"
#include "rules/engine.h"

#define EVERYTHING (RECEIPT_LOCAL | RECEIPT_SHARED | RECEIPT_APPLIED)
#define DAILY "algorithm: fixed-window, rate: 100/day, cost: amount"

static struct buffer receipt;
static const struct penstock_request as_charged, no_cost = { .look_only = true };

static void charge(struct penstock_request request)
{
	struct penstock_job job = { 0 };
	submit(&job, request);
	assert_int_equal(job.answer.verdict, PENSTOCK_ALLOW);
	ps_buffer_free(&receipt);
	assert_int_equal(ps_job_write_receipt(&job, &receipt), RECEIPT_LOCAL);
	assert_false(ps_job_has_permits(&job));
	ps_job_keep_permits_only(&job);
	penstock_cancel(&job); /* which no longer touches the charges */
}

/* Returns: whether it refunds. */
static bool settle(unsigned scope, unsigned status, struct penstock_request truth)
{
	bool refunds;
	const struct penstock_report report = { .status = status };
	assert_int_equal(ps_receipt_settle(fixture.caller, buffer_text(&receipt), scope, status ? &report : NULL,
	                                   &truth, &refunds),
	                 0);
	return refunds;
}

static uint64_t left_for(const char *user)
{
	return decide(costing("0", USER(user))).remaining.units;
}

TEST(a_receipt_is_settled_for_less_or_more_or_by_its_status)
{
	given(RULE(DAILY ", refund: 5xx"));
	charge(REQUEST("user", "ann", "amount", "30"));
	assert_false(settle(EVERYTHING, 0, REQUEST("amount", "10")));
	assert_int_equal(left_for("ann"), 90);
	charge(REQUEST("user", "ann", "amount", "30"));
	assert_false(settle(EVERYTHING, 200, REQUEST("amount", "50")));
	assert_int_equal(left_for("ann"), 40);
	charge(REQUEST("user", "ann", "amount", "30"));
	assert_true(settle(EVERYTHING, 503, as_charged));
	assert_int_equal(left_for("ann"), 40);
}

TEST(looking_at_a_receipt_and_a_bad_cost_change_nothing)
{
	bool refunds;
	given(RULE(DAILY));
	charge(REQUEST("user", "ann", "amount", "30"));
	assert_true(settle(RECEIPT_INSPECT, 0, no_cost));
	assert_true(settle(RECEIPT_SHARED | RECEIPT_APPLIED, 0, no_cost));
	const struct penstock_request truth = REQUEST("amount", "-1");
	assert_int_equal(ps_receipt_settle(fixture.caller, buffer_text(&receipt), EVERYTHING, NULL, &truth, &refunds),
	                 -EINVAL);
	assert_int_equal(left_for("ann"), 70);
	assert_int_equal(penstock_caller_jobs(fixture.caller), 0);
}

TEST(a_receipt_refunds_only_the_window_that_was_charged)
{
	given(RULE(DAILY));
	charge(REQUEST("user", "ann", "amount", "30"));
	fixture.now_ns += PENSTOCK_DAY;
	ASK("user", "ann", "amount", "40");
	settle(EVERYTHING, 0, no_cost);
	assert_int_equal(left_for("ann"), 60);
}

TEST(a_receipt_finds_its_rules_and_limits_after_a_reload)
{
	given("rules: [{name: gone, " DAILY "}, {name: r, key: user, overrides: {ann: 500/day}, " DAILY "}]");
	charge(REQUEST("user", "ann", "amount", "30"));
	change_to(RULE(DAILY ", overrides: {bob: 7/day, ann: 600/day}"));
	assert_null(ps_receipt_changed_rule(fixture.caller, buffer_text(&receipt)));
	assert_true(settle(EVERYTHING, 0, no_cost));
	assert_int_equal(left_for("ann"), 600);
}

TEST(a_charge_stays_if_its_rule_now_counts_in_another_way)
{
	given(RULE(DAILY));
	charge(REQUEST("user", "ann", "amount", "30"));
	change_to(RULE(DAILY ", decimals: 1"));
	assert_string_equal(ps_receipt_changed_rule(fixture.caller, buffer_text(&receipt))->name, "r");
	assert_false(settle(EVERYTHING, 0, no_cost));
	assert_int_equal(left_for("ann"), 700);
}

TEST(outcomes_from_receipts_lock_a_key_out)
{
	given(RULE("algorithm: sliding-window, rate: 2/min, refund: 2xx, block_for: 1h"));
	for (int i = 0; i < 2; i++) {
		charge(USER("eve"));
		settle(EVERYTHING, 200, as_charged);
		charge(USER("eve"));
		settle(EVERYTHING, 401, as_charged);
	}
	assert_int_equal(decide(USER("eve")).retry_after_ns, PENSTOCK_HOUR);
}

TEST(a_receipt_counts_no_failure_under_a_rule_that_no_longer_limits)
{
	given(RULE("algorithm: sliding-window, rate: 2/min"));
	charge(USER("eve"));
	change_to(RULE("algorithm: sliding-window, rate: unlimited, refund: 2xx, block_for: 1h"));
	assert_false(settle(EVERYTHING, 401, as_charged));
	assert_answer(decide(USER("eve")), "allow r unlimited");
}

TEST(a_job_that_is_kept_for_its_permit_leaves_its_charge_to_the_receipt)
{
	struct penstock_job job = { 0 };
	given("rules: [{name: c, concurrency: 1}, {name: r, key: user, algorithm: fixed-window, rate: 5/h, refund: "
	      "2xx}]");
	submit(&job, USER("ann"));
	assert_int_equal(ps_job_receipt_lasts_ns(&job), PENSTOCK_HOUR);
	assert_true(ps_job_has_permits(&job));
	ps_job_keep_permits_only(&job);
	penstock_report(&job, &(struct penstock_report){ .status = 200 });
	penstock_finish(&job);
	assert_int_equal(ASK("user", "ann").outcomes[1].decision.remaining, 3);
}

TEST(a_receipt_that_is_cut_short_or_damaged_does_no_harm)
{
	bool refunds;
	given("rules: [{name: a, key: user, " DAILY "}, {name: b, key: user, algorithm: sliding-window, rate: 9/h}]");
	charge(REQUEST("user", "ann", "amount", "30"));
	for (size_t length = 0; length < receipt.length; length++)
		assert_int_equal(ps_receipt_settle(fixture.caller, text_head(buffer_text(&receipt), length), EVERYTHING,
		                                   NULL, &no_cost, &refunds),
		                 -EBADMSG);
	assert_int_equal(decide(costing("0", USER("ann"))).outcomes[0].decision.remaining, 70);
	for (size_t bit = 0; bit < 8 * receipt.length; bit++) {
		receipt.bytes[bit / 8] = (char)(receipt.bytes[bit / 8] ^ 1 << bit % 8);
		const int status =
		        ps_receipt_settle(fixture.caller, buffer_text(&receipt), EVERYTHING, NULL, &no_cost, &refunds);
		assert_true(!status || status == -EBADMSG);
		receipt.bytes[bit / 8] = (char)(receipt.bytes[bit / 8] ^ 1 << bit % 8);
	}
	ps_buffer_free(&receipt);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_receipt_is_settled_for_less_or_more_or_by_its_status),
		RULES_TEST(looking_at_a_receipt_and_a_bad_cost_change_nothing),
		RULES_TEST(a_receipt_refunds_only_the_window_that_was_charged),
		RULES_TEST(a_receipt_finds_its_rules_and_limits_after_a_reload),
		RULES_TEST(a_charge_stays_if_its_rule_now_counts_in_another_way),
		RULES_TEST(outcomes_from_receipts_lock_a_key_out),
		RULES_TEST(a_receipt_counts_no_failure_under_a_rule_that_no_longer_limits),
		RULES_TEST(a_job_that_is_kept_for_its_permit_leaves_its_charge_to_the_receipt),
		RULES_TEST(a_receipt_that_is_cut_short_or_damaged_does_no_harm),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
