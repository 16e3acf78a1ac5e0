/* The settings for a flash sale. */
#include "fixture.h"
#include "rules/config/refusal.h"

/* Returns: how many pass of one call every gap_ns, over span_ns. */
static unsigned offer(int64_t gap_ns, int64_t span_ns, struct penstock_request request)
{
	unsigned allowed = 0;
	for (const int64_t end_ns = fixture.now_ns + span_ns; fixture.now_ns < end_ns; fixture.now_ns += gap_ns)
		allowed += count_allowed(1, request);
	return allowed;
}

TEST(refused_demand_warms_a_key_up)
{
	given_rule("algorithm: token-bucket, rate: 10/s, warmup: 500ms");
	assert_int_equal(count_allowed(10, REQUEST(NULL)), 1);
	offer(120 * MS, 2 * SECOND, REQUEST(NULL));
	assert_int_equal(offer(120 * MS, 36 * SECOND, REQUEST(NULL)), 300);
}

TEST(an_override_warms_up_to_its_own_rate)
{
	given_rule("algorithm: token-bucket, rate: 1000/s, key: item, warmup: 100s, cold_factor: 5, overrides: {hot: "
	           "100/s}");
	assert_in_range(offer(MS, SECOND, REQUEST("item", "hot")), 19, 22);
	offer(MS, 100 * SECOND, REQUEST("item", "hot"));
	assert_in_range(offer(MS, SECOND, REQUEST("item", "hot")), 99, 101);
}

TEST(a_ramp_rises_from_its_start_and_spares_lower_overrides)
{
	given_rule("algorithm: fixed-window, rate: 1100/s, key: item, overrides: {rare: 7/s}, timezone: Asia/Shanghai, "
	           "ramp: {from: 100/s, start: 2027-06-18 09:50, over: 10m}");
	static const struct {
		const char *time;
		unsigned allowed;
	} steps[] = { { "2027-06-18T09:00+08:00", 100 },
		      { "2027-06-18T09:55+08:00", 600 },
		      { "2027-06-18T10:00+08:00", 1100 } };
	for (size_t i = 0; i < LENGTH_OF(steps); i++) {
		fixture.now_ns = time_of(steps[i].time);
		assert_int_equal(count_allowed(2000, REQUEST("item", "any")), steps[i].allowed);
		assert_int_equal(count_allowed(20, REQUEST("item", "rare")), 7);
	}
}

static bool holds_at(const char *time)
{
	fixture.now_ns = time_of(time);
	return ASK(NULL).outcome_count;
}

#define CLOSED "algorithm: fixed-window, rate: 0/s, "

TEST(a_rule_holds_from_its_start_until_its_end)
{
	given_rule(CLOSED "active: {from: '2027-06-18T10:00+08:00', until: '2027-06-18T04:00Z'}");
	assert_false(holds_at("2027-06-18T01:59:59.999999999Z"));
	assert_true(holds_at("2027-06-18T02:00Z"));
	assert_false(holds_at("2027-06-18T04:00Z"));
}

TEST(weekly_hours_follow_local_time_and_may_cross_midnight)
{
	given_rule(CLOSED
	           "active: {hours: ['Mon-Fri 9:30-16:00', 'sunday 22:00 - 02:00'], timezone: America/New_York}");
	assert_false(holds_at("2023-01-06T09:29:59-05:00"));
	assert_true(holds_at("2023-01-06T09:30-05:00"));
	assert_false(holds_at("2023-01-06T16:00-05:00"));
	assert_false(holds_at("2023-01-07T12:00-05:00"));
	assert_true(holds_at("2023-07-03T09:30-04:00"));
	assert_true(holds_at("2023-07-03T01:59-04:00"));
	assert_false(holds_at("2023-07-02T01:59-04:00"));
}

TEST(a_value_beats_a_pattern_and_an_override_beats_a_tier)
{
	given_rule("algorithm: token-bucket, rate: 10/s, key: query.item, tier: jwt.plan, tiers: {gold: 30/s, silver: "
	           "20/s}, "
	           "overrides: {'sku-*': 3/s, '*-42': 4/s, SKU-42: {rate: 5/s, capacity: 6}, free: unlimited, banned: "
	           "0/s}");
	assert_answer(ASK("query.item", "book"), "allow r 9");
	assert_answer(ASK("query.item", "sku-1-42"), "allow r 2");
	assert_answer(ASK("query.item", "toy-42"), "allow r 3");
	assert_answer(ASK("query.item", "Sku-42 ", "jwt.plan", "gold"), "allow r 5");
	assert_answer(ASK("query.item", "free"), "allow r unlimited");
	assert_answer(ASK("query.item", "banned"), "never r 0");
	assert_answer(ASK("query.item", "pen", "jwt.plan", "silver", "jwt.plan", "gold"), "allow r 29");
	assert_int_equal(ASK("query.item", "ink", "jwt.plan", "silver").outcomes[0].limit->count, 20);
}

TEST(changing_tier_keeps_what_was_used)
{
	given_rule("algorithm: sliding-window, rate: 2/min, key: user, tier: plan, tiers: {gold: 5/min}");
	assert_int_equal(count_allowed(9, REQUEST("user", "a")), 2);
	assert_int_equal(count_allowed(9, REQUEST("user", "a", "plan", "gold")), 3);
	assert_int_equal(count_allowed(9, REQUEST("user", "a")), 0);
	assert_holds(ASK("user", "b", "plan", "free", "plan", "gold").problem, "plan was sent twice");
}

TEST(the_narrowest_range_counts_and_an_untrusted_proxy_gains_nothing)
{
	given_rule("algorithm: fixed-window, rate: 10/s, key: ip, overrides: {10.0.0.0/8: 100/s, 10.1.0.0/16: 0/s}");
	assert_answer(ASK("ip", "10.2.0.1"), "allow r 99");
	assert_answer(ASK("ip", "10.1.0.1"), "never r 0");
	assert_answer(decide(via_untrusted_proxy(REQUEST("ip", "10.2.0.2"))), "allow r 9");
	assert_answer(decide(via_untrusted_proxy(REQUEST("ip", "10.1.0.1"))), "never r 0");
}

TEST(a_hundred_thousand_overrides_each_have_their_own_limit)
{
	enum {
		OVERRIDES = 100000
	};
	static char yaml[OVERRIDES * 32];
	char *end =
	        stpcpy(yaml, "rules:\n- name: r\n  algorithm: fixed-window\n  rate: 1/s\n  key: item\n  overrides:\n");
	for (unsigned i = 0; i < OVERRIDES; i++)
		end += sprintf(end, "    sku-%u-%c: %u/s\n", i, i % 2 ? '*' : 'x', i + 1);
	given(yaml);
	for (unsigned i = 0; i < OVERRIDES; i += 7) {
		char item[32];
		snprintf(item, sizeof(item), "sku-%u-x", i);
		assert_int_equal(ASK("item", item).remaining.units, i);
	}
}

TEST(checkout_passes_when_browsing_is_shed)
{
	for (const char *const *algorithm = NAMES("token-bucket", "leaky-bucket", "sliding-window", "fixed-window");
	     *algorithm; algorithm++) {
		char rule[256];
		snprintf(rule, sizeof(rule),
		         "algorithm: %s, rate: 100/s, priority: [{match: {path: /pay}, reserve: 10%%}, "
		         "{match: {path: /cart}, reserve: 20%%}]",
		         *algorithm);
		given_rule(rule);
		assert_int_equal(count_allowed(200, REQUEST("path", "/")), 70);
		assert_int_equal(count_allowed(200, REQUEST("path", "/x/..%2fpay")), 0);
		assert_int_equal(count_allowed(200, REQUEST("path", "/cart")), 20);
		assert_int_equal(count_allowed(200, REQUEST("path", "/pay")), 10);
	}
}

TEST(a_shadow_rule_reports_and_changes_nothing)
{
	given("rules:\n"
	      "- {name: trial, mode: shadow, algorithm: leaky-bucket, rate: 2/min, cost: n, key: user, missing_key: "
	      "refuse}\n"
	      "- {name: real, algorithm: fixed-window, rate: 6/min}\n");
	assert_answer(ASK("user", "a", "n", "1"), "allow real 5");
	assert_int_equal(ASK("user", "a", "n", "1").wait_ns, 0);
	const struct penstock_answer third = ASK("user", "a", "n", "1");
	assert_answer(third, "allow real 3");
	assert_int_equal(third.outcomes[0].decision.verdict, PENSTOCK_DENY);
	assert_answer(ASK("user", "a", "n", "bad"), "allow real 2");
	assert_answer(ASK("n", "1"), "allow real 1");
	assert_answer(ASK("user", "a", "user", "b"), "allow real 0");
	assert_answer(ASK("user", "c", "n", "1"), "deny real 0");
	assert_int_equal(ASK("user", "c", "n", "1").outcomes[0].decision.remaining, 2);
}

TEST(a_refusal_is_read_as_status_headers_and_body)
{
	given_rule(CLOSED
	           "on_refuse: {status: 503, headers: {X-Wait: '{retry_after}', content-type: application/json}, "
	           "body: '{\"wait\": {retry_after}, \"again\": {retry_after}}'}");
	const struct refusal *refusal = ps_rule_refusal(ASK(NULL).rule);
	assert_int_equal(refusal->status, 503);
	assert_int_equal(refusal->header_count, 1);
	assert_string_equal(refusal->content_type, "application/json");
	assert_string_equal(refusal->body.bytes, "{\"wait\": {retry_after}, \"again\": {retry_after}}");

	given_rule(CLOSED "on_refuse: {redirect: /busy}");
	refusal = ps_rule_refusal(ASK(NULL).rule);
	assert_int_equal(refusal->status, 302);
	assert_string_equal(refusal->headers[0].name, "Location");
	assert_null(refusal->content_type);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(refused_demand_warms_a_key_up),
		RULES_TEST(an_override_warms_up_to_its_own_rate),
		RULES_TEST(a_ramp_rises_from_its_start_and_spares_lower_overrides),
		RULES_TEST(a_rule_holds_from_its_start_until_its_end),
		RULES_TEST(weekly_hours_follow_local_time_and_may_cross_midnight),
		RULES_TEST(a_value_beats_a_pattern_and_an_override_beats_a_tier),
		RULES_TEST(changing_tier_keeps_what_was_used),
		RULES_TEST(the_narrowest_range_counts_and_an_untrusted_proxy_gains_nothing),
		RULES_TEST(a_hundred_thousand_overrides_each_have_their_own_limit),
		RULES_TEST(checkout_passes_when_browsing_is_shed),
		RULES_TEST(a_shadow_rule_reports_and_changes_nothing),
		RULES_TEST(a_refusal_is_read_as_status_headers_and_body),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
