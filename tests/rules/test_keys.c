#include "fixture.h"

#define TWO_A_MINUTE "algorithm: sliding-window, rate: 2/min, "

static const char *key_of(struct penstock_answer answer)
{
	static char text[128];
	assert_int_equal(answer.outcome_count, 1);
	penstock_outcome_key(&answer, 0, text, sizeof(text));
	return text;
}

TEST(an_ipv6_block_is_one_key)
{
	given_rule(TWO_A_MINUTE "key: ip");
	unsigned allowed = 0;
	for (const char *const *ip = NAMES("2001:db8::1", "2001:db8::2", "[2001:DB8:0::3]:1", "2001:db8::4:0:0:0"); *ip;
	     ip++)
		allowed += count_allowed(1, REQUEST("ip", *ip));
	assert_int_equal(allowed, 2);
	assert_string_equal(key_of(ASK("ip", "2001:db8:0:1::9")), "2001:db8:0:1::/64");
	assert_answer(ASK("ip", "192.0.2.1:50000"), "allow r 1");
	assert_answer(ASK("ip", "::ffff:192.0.2.1"), "allow r 0");
	assert_string_equal(key_of(ASK("ip", "::ffff:192.0.2.2")), "192.0.2.2");

	given_rule(TWO_A_MINUTE "key: ip, ipv6_prefix: 48");
	assert_string_equal(key_of(ASK("ip", "2001:db8:0:1::9")), "2001:db8::/48");
}

TEST(values_from_a_path_query_or_body_ignore_case_and_outer_spaces)
{
	given_rule(TWO_A_MINUTE "match: {path: '/u/{id}'}, key: [param.id, query.q, body.b, header.h]");
	assert_string_equal(key_of(ASK("path", "/u/%20Al?q=+X", "body.b", "Y\t", "header.h", "Z")), "al,x,y,Z");
	given_rule(TWO_A_MINUTE "match: {path: '/u/{id}'}, key: [param.id, query.q, body.b], exact_key: true");
	assert_string_equal(key_of(ASK("path", "/U/%20Al?q=+X", "body.b", "Y\t")), " Al, X,Y\t");
}

TEST(a_param_comes_from_the_first_pattern_that_matches)
{
	given_rule(TWO_A_MINUTE
	           "key: param.id, match: {path: ['/a/x{id}.json', '/a/{id}', '/b/{id}/*', '*/c/{id}/d', /e]}");
	static const char *const cases[][2] = { { "/a/x1.json", "1" }, { "/a/x1", "x1" },       { "/b/2", "2" },
		                                { "/b/2/3/4", "2" },   { "/x/c/5/c/6/d", "6" }, { "/e", "(missing)" } };
	for (size_t i = 0; i < LENGTH_OF(cases); i++)
		assert_string_equal(key_of(ASK("path", cases[i][0])), cases[i][1]);
}

TEST(values_cannot_run_into_each_other)
{
	static char first[300], second[300];
	given_rule(TWO_A_MINUTE "key: [a, b]");
	assert_answer(ASK("a", "x,y", "b", "z"), "allow r 1");
	assert_answer(ASK("a", "x", "b", "y,z"), "allow r 1");
	assert_answer(ASK("a", "x,", "b", "yz"), "allow r 1");
	memset(first, 'k', sizeof(first) - 1);
	memset(second, 'k', sizeof(second) - 2);
	assert_answer(ASK("a", first, "b", "z"), "allow r 1");
	assert_answer(ASK("a", second, "b", "kz"), "allow r 1");
	assert_int_equal(strlen(key_of(ASK("a", first, "b", "z"))), 127);
}

TEST(a_key_holds_all_of_its_values_at_every_length)
{
	char first[80], second[80], expected[160], key[160];
	given_rule("algorithm: fixed-window, rate: 1/h, key: [a, b]");
	for (int length = 1; length < 80; length++) {
		for (int i = 0; i < 79; i++)
			first[i] = second[78 - i] = (char)('0' + i);
		first[length] = second[80 - length] = '\0';
		const struct penstock_answer answer = ASK("a", first, "b", second);
		snprintf(expected, sizeof(expected), "%s,%s", first, second);
		penstock_outcome_key(&answer, 0, key, sizeof(key));
		assert_int_equal(answer.verdict, PENSTOCK_ALLOW);
		assert_string_equal(key, expected);
	}
}

TEST(a_key_sent_twice_must_agree)
{
	given_rule(TWO_A_MINUTE "key: query.user");
	const struct penstock_answer answer = ASK("path", "/?user=a&USER=b");
	assert_int_equal(answer.status, -EINVAL);
	assert_int_not_equal(answer.verdict, PENSTOCK_ALLOW);
	assert_answer(answer, "query.user was sent twice, with different values.");
	assert_answer(ASK("path", "/?user=a&user=A"), "allow r 1");
}

TEST(requests_without_a_key_share_one_limit_unless_told_otherwise)
{
	given_rule(TWO_A_MINUTE "key: [user, item]");
	assert_answer(ASK("item", "1"), "allow r 1");
	assert_answer(ASK("item", "2", "user", ""), "allow r 0");
	assert_answer(ASK(NULL), "deny r 0");
	assert_answer(ASK("item", "(missing)", "user", "(missing)"), "allow r 1");

	given_rule(TWO_A_MINUTE "key: user, missing_key: skip");
	assert_answer(ASK(NULL), "allow - unlimited");

	given("rules: [{name: all, algorithm: fixed-window, rate: 5/s}, {name: r, " TWO_A_MINUTE
	      "key: user, missing_key: refuse}]");
	assert_answer(ASK(NULL), "never r 0");
	assert_int_equal(ASK("user", "a").outcomes[0].decision.remaining, 4);
}

TEST(a_bad_cost_is_an_error_and_charges_nothing)
{
	given_rule("algorithm: fixed-window, rate: 100/day, cost: body.amount, decimals: 2");
	assert_answer(ASK(NULL), "body.amount is missing.");
	assert_answer(ASK("body.amount", "-5"), "body.amount is negative.");
	assert_answer(ASK("body.amount", "1e30"), "body.amount is too large.");
	assert_holds(ASK("body.amount", "0.001").problem, "more decimal places");
	assert_holds(ASK("body.amount", "1", "body.amount", "99").problem, "sent twice");
	struct penstock_request zero = REQUEST("body.amount", "0.00");
	assert_answer(decide(zero), "allow r 100.00");
	zero.from_client = true;
	assert_answer(decide(zero), "body.amount must be above 0.");
}

TEST(decimal_costs_add_up_exactly)
{
	given_rule("algorithm: fixed-window, rate: 0.30/day, decimals: 2");
	assert_answer(decide(costing("0.1", REQUEST(NULL))), "allow r 0.20");
	assert_answer(decide(costing("0.2", REQUEST(NULL))), "allow r 0.00");
	assert_answer(decide(costing("0.01", REQUEST(NULL))), "deny r 0.00");
	assert_answer(ASK(NULL), "never r 0.00");
}

TEST(a_zeroed_request_costs_one_and_a_look_costs_nothing_anywhere)
{
	given("rules: [{name: a, algorithm: fixed-window, rate: 5/s}, {name: b, algorithm: fixed-window, rate: 9/s, "
	      "cost: 3}]");
	assert_answer(decide((struct penstock_request){ 0 }), "allow a 4");
	assert_int_equal(count_allowed(10, costing("0", REQUEST(NULL))), 10);
	assert_answer(ASK(NULL), "allow a 3");
	assert_answer(ASK(NULL), "allow b 0");
	assert_holds(decide(costing("0.5", REQUEST(NULL))).problem, "The cost has more decimal places");
}

TEST(forgetting_a_key_leaves_the_others)
{
	given_rule(TWO_A_MINUTE "key: user");
	const struct penstock_request request = REQUEST("user", "a");
	assert_int_equal(count_allowed(3, request) + count_allowed(3, REQUEST("user", "b")), 4);
	assert_int_equal(penstock_forget(fixture.caller, &request, NULL), 0);
	assert_answer(ASK("user", "a"), "allow r 1");
	assert_answer(ASK("user", "b"), "deny r 0");
}

TEST(giving_back_by_key_never_leaves_credit)
{
	given_rule(TWO_A_MINUTE "key: user");
	const struct penstock_request one = REQUEST("user", "a"), many = costing("9", one);
	assert_int_equal(count_allowed(3, one), 2);
	assert_int_equal(penstock_give_back(fixture.caller, &one), 0);
	assert_int_equal(count_allowed(3, one), 1);
	assert_int_equal(penstock_give_back(fixture.caller, &many), 0);
	assert_int_equal(count_allowed(9, one), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(an_ipv6_block_is_one_key),
		RULES_TEST(values_from_a_path_query_or_body_ignore_case_and_outer_spaces),
		RULES_TEST(a_param_comes_from_the_first_pattern_that_matches),
		RULES_TEST(values_cannot_run_into_each_other),
		RULES_TEST(a_key_holds_all_of_its_values_at_every_length),
		RULES_TEST(a_key_sent_twice_must_agree),
		RULES_TEST(requests_without_a_key_share_one_limit_unless_told_otherwise),
		RULES_TEST(a_bad_cost_is_an_error_and_charges_nothing),
		RULES_TEST(decimal_costs_add_up_exactly),
		RULES_TEST(a_zeroed_request_costs_one_and_a_look_costs_nothing_anywhere),
		RULES_TEST(forgetting_a_key_leaves_the_others),
		RULES_TEST(giving_back_by_key_never_leaves_credit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
