#include "change.h"
#include "rules/config/override.h"

static void a_lowered_limit_refuses_and_a_raised_one_counts_what_was_used(void **state)
{
	(void)state;
	static const char *const algorithms[] = { "token-bucket", "leaky-bucket", "sliding-window", "fixed-window" };
	for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
		char files[3][128];
		for (size_t step = 0; step < 3; step++)
			snprintf(files[step], sizeof(files[step]), RULE("algorithm: %s, rate: %d/min"), algorithms[i],
			         (int[]){ 100, 10, 200 }[step]);
		given(files[0]);
		assert_int_equal(count_allowed(20, USER("a")), 20);
		change_to(files[1]);
		assert_answer(decide(USER("a")), "deny r 0");
		change_to(files[2]);
		assert_answer(decide(USER("a")), "allow r 179");
	}
}

static void a_key_drains_at_the_old_rate_until_the_change(void **state)
{
	(void)state;
	given(RULE("algorithm: token-bucket, rate: 1/s, capacity: 100"));
	assert_int_equal(count_allowed(100, USER("a")), 100);
	fixture.now_ns += 10 * SECOND;
	change_to(RULE("algorithm: token-bucket, rate: 5/s, capacity: 100"));
	fixture.now_ns += 2 * SECOND;
	assert_int_equal(count_allowed(100, USER("a")), 20);
}

static void a_key_whose_override_changes_does_not_drain_at_the_rules_rate(void **state)
{
	(void)state;
	given(RULE("algorithm: token-bucket, rate: 1000/s, overrides: {slow: 10/10s, same: 20/20s, shut: 0/s}"));
	assert_int_equal(count_allowed(30, USER("slow")) + count_allowed(30, USER("same")), 30);
	change_to(RULE("algorithm: token-bucket, rate: 1000/s, overrides: {shut: 0/min, same: 20/20s, slow: 10/20s}"));
	fixture.now_ns += 4 * SECOND;
	assert_int_equal(count_allowed(30, USER("slow")), 2);
	assert_int_equal(count_allowed(30, USER("same")), 4);
}

static void another_algorithm_or_unit_is_charged_what_was_used(void **state)
{
	(void)state;
	given(RULE("algorithm: fixed-window, rate: 10/day"));
	assert_int_equal(admit_users(0, 5000) + count_allowed(7, USER("a")), 5007);
	change_to(RULE("algorithm: sliding-window, rate: 10/day, decimals: 2"));
	assert_answer(decide(costing("0.75", USER("a"))), "allow r 2.25");
	change_to(RULE("algorithm: token-bucket, rate: 1/day, capacity: 9"));
	assert_answer(decide(USER("a")), "allow r 0");
	change_to(RULE("algorithm: token-bucket, rate: 1/day"));
	assert_int_equal(admit_users(0, 5001), 1);
}

static void another_algorithm_keeps_debts_and_overrides_and_charges_nothing_for_being_cold(void **state)
{
	(void)state;
	given(RULE("algorithm: fixed-window, rate: 10/day"));
	assert_int_equal(count_allowed(10, USER("a")), 10);
	change_to(RULE("algorithm: fixed-window, rate: 2/day"));
	change_to(RULE("algorithm: token-bucket, rate: 20/day, warmup: 1h, overrides: {slow: 5/day}"));
	assert_int_equal(count_allowed(1, USER("cold")) + count_allowed(1, USER("slow")), 2);
	change_to(RULE("algorithm: sliding-window, rate: 20/s, overrides: {slow: 5/day}"));
	assert_answer(decide(USER("a")), "allow r 9");
	assert_answer(decide(USER("cold")), "allow r 18");
	fixture.now_ns += PENSTOCK_MINUTE;
	assert_answer(decide(USER("slow")), "allow r 3");
}

static void a_calendar_outlives_the_rules_that_it_came_with(void **state)
{
	(void)state;
	given(RULE("algorithm: fixed-window, rate: 2/day, timezone: Asia/Shanghai"));
	change_to(RULE("algorithm: fixed-window, rate: 2/day, timezone: Asia/Shanghai"));
	assert_int_equal(count_allowed(3, USER("a")), 2);
	assert_int_equal(decide(USER("a")).retry_after_ns, 16 * PENSTOCK_HOUR);
	change_to(RULE("algorithm: fixed-window, rate: 2/day, timezone: Asia/Tokyo"));
	assert_int_equal(count_allowed(3, USER("a")) + count_allowed(3, USER("b")), 2);
	assert_int_equal(decide(USER("b")).retry_after_ns, 15 * PENSTOCK_HOUR);
}

static void a_receipt_of_the_old_rules_settles_under_the_new(void **state)
{
	(void)state;
	struct penstock_job job = { 0 };
	given("rules: [{name: gone, algorithm: token-bucket, rate: 10/h}, {name: r, algorithm: sliding-window, rate: "
	      "10/h}]");
	submit(&job, costing("4", USER("a")));
	struct penstock_caller *old =
	        follow_with(rules_of("rules: [{name: r, algorithm: sliding-window, rate: 100/h}]"));
	assert_int_equal(penstock_caller_jobs(old), 1);
	assert_string_equal(job.answer.rule->name, "gone");
	const struct penstock_request truth = costing("30", USER("a"));
	assert_int_equal(penstock_settle(&job, &truth), 0);
	assert_int_equal(penstock_caller_jobs(old), 0);
	penstock_caller_free(old);
	assert_answer(decide(USER("a")), "allow r 69");
}

static void a_change_that_does_not_fit_leaves_every_rule_as_it_was(void **state)
{
	(void)state;
	given("{memory: 256KiB, rules: [{name: all, algorithm: token-bucket, rate: 1000000/day},"
	      "{name: r, key: [user], algorithm: sliding-window, rate: 1/h}]}");
	const unsigned fitting = admit_users(0, 20000);
	assert_in_range(fitting, 1000, 19999);
	struct penstock_rules *rules =
	        rules_of("{memory: 256KiB, rules: [{name: all, algorithm: token-bucket, rate: 0/s},"
	                 "{name: r, key: [user], algorithm: sliding-window, rate: 10/h}]}");
	struct penstock_engine *engine;
	assert_int_equal(
	        penstock_engine_new(rules, &(struct penstock_engine_options){ .follows = fixture.engine }, &engine),
	        -ENOSPC);
	penstock_rules_free(rules);
	assert_answer(decide(USER("0")), "deny r 0");
}

static void memory_can_be_raised_and_lowering_it_forgets_no_key(void **state)
{
	(void)state;
	given("memory: 256KiB\n" RULE("algorithm: token-bucket, rate: 1/h"));
	const unsigned fitting = admit_users(0, 20000);
	assert_true(fitting < 20000);
	change_to("memory: 8MiB\n" RULE("algorithm: token-bucket, rate: 1/h"));
	assert_int_equal(admit_users(0, 20000), 20000 - fitting);
	change_to("memory: 256KiB\n" RULE("algorithm: token-bucket, rate: 1/h"));
	assert_int_equal(admit_users(0, 20000), 0);
	assert_true(admit_users(20000, 100000) < 50000);
}

static void pin(const char *value, const char *limit)
{
	struct penstock_rules *derived = ps_rules_derive(fixture.rules);
	const struct penstock_rule *rule = ps_rules_find(derived, "r");
	struct arena arena = { 0 };
	struct penstock_error error;
	assert_true(ps_rules_override(
	        derived, &(struct limit_override){ rule, ps_key_of_values(rule, &value, &arena), .limit = limit },
	        &error));
	ps_arena_free(&arena);
	penstock_caller_free(follow_with(derived));
}

static void an_operators_limit_for_a_key_holds_from_that_moment(void **state)
{
	(void)state;
	given(RULE("algorithm: token-bucket, rate: 10/s"));
	assert_int_equal(count_allowed(10, USER("a")) + count_allowed(10, USER("b")), 20);
	pin("a", "10/10s");
	fixture.now_ns += 3 * SECOND;
	assert_int_equal(count_allowed(20, USER("a")), 3);
	assert_int_equal(count_allowed(20, USER("b")), 10);
}

static void an_untrusted_proxy_gains_nothing_by_an_operators_limit(void **state)
{
	(void)state;
	given_rule("key: [ip], algorithm: token-bucket, rate: 2/h");
	pin("2001:db8::/64", "9/h");
	assert_int_equal(count_allowed(20, via_untrusted_proxy(REQUEST("ip", "2001:db8::1"))), 2);
	assert_int_equal(count_allowed(20, REQUEST("ip", "2001:db8::2")), 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(a_lowered_limit_refuses_and_a_raised_one_counts_what_was_used),
		RULES_TEST(a_key_drains_at_the_old_rate_until_the_change),
		RULES_TEST(a_key_whose_override_changes_does_not_drain_at_the_rules_rate),
		RULES_TEST(another_algorithm_or_unit_is_charged_what_was_used),
		RULES_TEST(another_algorithm_keeps_debts_and_overrides_and_charges_nothing_for_being_cold),
		RULES_TEST(a_calendar_outlives_the_rules_that_it_came_with),
		RULES_TEST(a_receipt_of_the_old_rules_settles_under_the_new),
		RULES_TEST(a_change_that_does_not_fit_leaves_every_rule_as_it_was),
		RULES_TEST(memory_can_be_raised_and_lowering_it_forgets_no_key),
		RULES_TEST(an_operators_limit_for_a_key_holds_from_that_moment),
		RULES_TEST(an_untrusted_proxy_gains_nothing_by_an_operators_limit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
