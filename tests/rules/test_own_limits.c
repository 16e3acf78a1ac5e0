#include "adjust.h"
#include "restart.h"

#define WITH(count) REQUEST("user", "a", "cap", count)

static const char *rule_of_algorithm(const char *algorithm)
{
	static char yaml[200];
	snprintf(yaml, sizeof(yaml), RULE("%s, limit_from: cap"), algorithm);
	return yaml;
}

#define EVERY_KIND                                                                                                     \
	NAMES("algorithm: token-bucket, rate: 2/day", "algorithm: leaky-bucket, rate: 2/day",                          \
	      "algorithm: sliding-window, rate: 2/day", "algorithm: fixed-window, rate: 2/day", "total: 2",            \
	      "algorithm: token-bucket, rate: 0/day", "algorithm: fixed-window, rate: 0/month")

TEST(use_is_kept_when_the_count_changes)
{
	for (const char *const *kind = EVERY_KIND; *kind; kind++) {
		given_saved(rule_of_algorithm(*kind));
		assert_int_equal(count_allowed(9, WITH("5")), 5);
		assert_int_equal(count_allowed(99, WITH("50")), 45);
		assert_int_equal(count_allowed(9, WITH("20")), 0);
		assert_int_equal(count_allowed(9, WITH("0")), 0);
		assert_int_equal(count_allowed(9, USER("a")), 0);
		assert_int_equal(count_allowed(9, WITH("unlimited")), 9);
		assert_int_equal(count_allowed(9, WITH("53")), 3);
		restart(rule_of_algorithm(*kind), 0);
		assert_int_equal(count_allowed(9, WITH("57")), 4);
		assert_int_equal(decide(WITH("57")).outcomes->limit->count, 57);
	}
}

TEST(an_unlimited_key_is_still_counted)
{
	given(RULE("algorithm: fixed-window, rate: 5/day, limit_from: cap"));
	assert_int_equal(count_allowed(3, WITH("unlimited")), 3);
	assert_answer(decide(USER("a")), "allow r 1");
	assert_int_equal(count_allowed(9, WITH("unlimited")), 9);
	assert_answer(decide(WITH("unlimited")), "allow r unlimited");
	assert_int_equal(count_allowed(9, USER("a")), 0);
}

TEST(a_bucket_drains_at_its_own_rate_through_reloads_restarts_and_crashes)
{
	static const char yaml[] = RULE("algorithm: token-bucket, rate: 1000/h, capacity: 2000, limit_from: cap");
	const struct bytes bytes = given_journal(yaml);
	assert_int_equal(count_allowed(99, WITH("10")), 20);
	crash_and_start_from(bytes, yaml);
	fixture.now_ns += 12 * PENSTOCK_MINUTE;
	change_to(RULE("algorithm: token-bucket, rate: 5000/h, capacity: 10000, limit_from: cap"));
	assert_int_equal(admit_users(0, 5000), 5000);
	restart(yaml, 18 * PENSTOCK_MINUTE);
	assert_int_equal(count_allowed(99, WITH("10")), 5);
}

TEST(a_rule_can_gain_and_lose_the_setting)
{
	given(RULE("algorithm: token-bucket, rate: 10/day"));
	assert_int_equal(count_allowed(8, USER("a")), 8);
	change_to(RULE("algorithm: token-bucket, rate: 10/day, limit_from: cap"));
	assert_int_equal(count_allowed(99, WITH("9")), 1);
	change_to(RULE("algorithm: token-bucket, rate: 10/day"));
	assert_int_equal(count_allowed(99, WITH("90")), 1);
}

TEST(a_sliding_window_has_room_for_a_larger_count)
{
	given(RULE("algorithm: sliding-window, rate: 1/min, limit_from: cap"));
	for (int i = 0; i < 8; i++, fixture.now_ns += SECOND)
		assert_int_equal(count_allowed(1, WITH("8")), 1);
	assert_int_equal(decide(WITH("8")).retry_after_ns, 52 * SECOND);
}

TEST(it_outranks_a_tier_but_not_an_override)
{
	given(RULE("algorithm: fixed-window, rate: 1/day, limit_from: cap, tier: plan, tiers: {gold: 7/day}, "
	           "overrides: {b: 0/day}"));
	assert_int_equal(count_allowed(9, REQUEST("user", "a", "plan", "gold", "cap", "3")), 3);
	assert_int_equal(count_allowed(9, REQUEST("user", "a", "plan", "gold")), 4);
	assert_int_equal(count_allowed(9, REQUEST("user", "b", "cap", "3")), 0);
}

TEST(a_bad_count_is_a_bad_request)
{
	given(RULE("algorithm: fixed-window, rate: 1/day, decimals: 2, limit_from: cap"));
	assert_answer(decide(WITH("12.50")), "allow r 11.50");
	assert_answer(top_up("1", WITH("12.50")), "allow r 12.50");
	assert_answer(decide(WITH("-1")), "cap is negative.");
	assert_answer(decide(WITH("1e30")), "cap is too large.");
	assert_holds(decide(WITH("lots")).problem, "cap is not a number");
	assert_holds(ASK("user", "a", "cap", "1", "cap", "2").problem, "sent twice");
}

TEST(a_client_cannot_supply_it)
{
	for (const char *const *name = NAMES("header.x-cap", "query.cap", "cookie.cap", "body.cap", "host"); *name;
	     name++) {
		char yaml[200];
		snprintf(yaml, sizeof(yaml), RULE("total: 1, limit_from: %s"), *name);
		assert_refused_file(yaml, "is set by the client");
	}
	assert_refused_file(RULE("concurrency: 1, limit_from: cap"), "no rate or total");
	assert_refused_file(RULE("algorithm: fixed-window, rate: unlimited, limit_from: cap"), "has no period");
	assert_refused_file("rules: [{name: r, total: 1, limit_from: cap}]", "needs a `key`");
	given(RULE("total: 1, limit_from: jwt.cap"));
	assert_int_equal(count_allowed(9, REQUEST("user", "a", "jwt.cap", "4")), 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(use_is_kept_when_the_count_changes),
		RULES_TEST(an_unlimited_key_is_still_counted),
		RULES_TEST(a_bucket_drains_at_its_own_rate_through_reloads_restarts_and_crashes),
		RULES_TEST(a_rule_can_gain_and_lose_the_setting),
		RULES_TEST(a_sliding_window_has_room_for_a_larger_count),
		RULES_TEST(it_outranks_a_tier_but_not_an_override),
		RULES_TEST(a_bad_count_is_a_bad_request),
		RULES_TEST(a_client_cannot_supply_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
