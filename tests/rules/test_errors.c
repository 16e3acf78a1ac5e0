#include "fixture.h"

static const char *error_for(const char *yaml)
{
	static struct penstock_error error;
	struct penstock_rules *rules;
	if (penstock_rules_parse(penstock_text(yaml), "rules.yaml", &rules, &error) != -EINVAL)
		fail_msg("this was accepted: %s", yaml);
	assert_null(rules);
	return error.message;
}

TEST(an_unknown_name_comes_with_its_place_and_the_nearest)
{
	assert_string_equal(error_for("rules:\n  - name: a\n    capasity: 5\n"),
	                    "rules.yaml:3:5: unknown name `capasity`; did you mean `capacity`?");
	assert_string_equal(error_for("Rules: []"), "rules.yaml:1:1: unknown name `Rules`; did you mean `rules`?");
}

TEST(a_misspelt_http_attribute_is_an_error_where_only_the_gateway_asks)
{
#define MISSPELT(name) "rules: [{name: r, algorithm: fixed-window, rate: 0/s, match: {" name ": /a}}]"
	assert_holds(error_for("gateway: {}\n" MISSPELT("paht")),
	             "2:63: the gateway has no attribute `paht`; did you mean `path`?");
	assert_holds(error_for("gateway: {}\n" MISSPELT("headers.x")), "did you mean `header.x`?");
	assert_holds(error_for(MISSPELT("\uff49\uff50")), "full-width letters");
	given(MISSPELT("patch"));
	assert_answer(ASK("patch", "/a"), "never r 0");
}

TEST(a_missing_algorithm_shows_the_four)
{
	for (const char *const *name = NAMES("token-bucket", "leaky-bucket", "sliding-window", "fixed-window"); *name;
	     name++)
		assert_holds(error_for("rules: [{name: a, rate: 5/s}]"), *name);
}

#define BUCKET "algorithm: token-bucket, rate: 5/s, "
#define WINDOW "algorithm: fixed-window, rate: 5/day, "

TEST(a_bad_setting_is_named_with_its_cause)
{
	static const char *const cases[][2] = {
		{ "algorithm: token_bucket, rate: 5/s", "did you mean `token-bucket`?" },
		{ "algorithm: token-bucket", "needs a `rate`" },
		{ "algorithm: token-bucket, rate: 5", "rate: \"5\" is not a rate" },
		{ "algorithm: token-bucket, rate: 0.5/s", "as in 1/2s" },
		{ "algorithm: token-bucket, rate: 9007199254740992/s", "is too large" },
		{ "algorithm: token-bucket, rate: 1/year, capacity: 101", "100 years" },
		{ "algorithm: token-bucket, rate: '${PENSTOCK_TEST_UNSET}'", "PENSTOCK_TEST_UNSET is not set" },
		{ BUCKET "capacity: 0", "write `rate: 0/s`" },
		{ BUCKET "max_wait: 200", "needs one of the units" },
		{ BUCKET "warmup: 0s", "must be from 1ms" },
		{ BUCKET "cold_factor: 2", "needs a warm-up" },
		{ BUCKET "slots: 5", "only for sliding-window" },
		{ BUCKET "timezone: UTC", "has no effect" },
		{ BUCKET "cost: 0", "would never limit" },
		{ BUCKET "cost: 6", "more than the limit can ever hold" },
		{ BUCKET "key: 'ip, user'", "cannot hold a comma" },
		{ BUCKET "key: ip; user", "write several as [first, second]" },
		{ BUCKET "match: {method: 'GET, POST'}", "write several as [first, second]" },
		{ BUCKET "match: {host: a.example b.example}", "write several as [first, second]" },
		{ BUCKET "unless: {path: '/a, /b'}", "write several as [first, second]" },
		{ BUCKET "match: {plan: \u201cfree\u201d}", "typographic quote" },
		{ BUCKET "key: param.item, match: {path: '/buy/{id}'}", "needs a {item}" },
		{ BUCKET "missing_key: skip", "needs a `key`" },
		{ BUCKET "match: {path: buy}", "must start with /" },
		{ BUCKET "match: {path: '/buy?a=1'}", "query.NAME" },
		{ BUCKET "match: {path: '/buy/{item'}", "between { and }" },
		{ BUCKET "match: {path: '/*/{a}/*'}", "between two stars" },
		{ BUCKET "match: {ip: 10.0.0.0/33}", "from 0 to 32" },
		{ BUCKET "match: {method: []}", "needs a value" },
		{ BUCKET "match: /buy", "`name: value` pairs" },
		{ BUCKET "unless: {}", "would exempt every request" },
		{ BUCKET "overrides: {a: 1/s}", "needs a `key` of one attribute" },
		{ BUCKET "key: query.a, overrides: {a: 1/s, A: 2/s}", "another spelling" },
		{ BUCKET "tiers: {a: 1/s}", "give both" },
		{ BUCKET "ramp: {from: 9/s, start: '2027-01-01T00:00Z', over: 1h}", "cannot start above" },
		{ BUCKET "ramp: {from: 1/s, start: '2027-01-01T00:00', over: 1h}", "needs an offset" },
		{ BUCKET "active: {hours: [Sat, Sun 10:00-12:00]}", "is not weekly hours" },
		{ BUCKET "active: {from: '2027-01-02T00:00Z', until: '2027-01-01T00:00Z'}", "not later than" },
		{ BUCKET "priority: {match: {a: b}, reserve: 20}", "such as 20%" },
		{ BUCKET "priority: {match: {a: b}, reserve: 10%}", "rounds down to nothing" },
		{ BUCKET "priority: [{match: {a: b}, reserve: 60%}, {match: {a: c}, reserve: 40%}]", "leave nothing" },
		{ BUCKET "on_refuse: {headers: {X: \"a\\r\\nY: b\"}}", "line break" },
		{ BUCKET "on_refuse: {headers: {Content-Length: 1}}", "the gateway's to set" },
		{ BUCKET "on_refuse: {file: absent.html}", "cannot read absent.html" },
		{ BUCKET "on_refuse: {redirect: /a, status: 429}", "not a redirect's status" },
		{ BUCKET "scope: shared", "needs a `redis` section" },
		{ WINDOW "max_wait: 1s", "only for token-bucket" },
		{ WINDOW "timezone: Asia/Shangai", "not a known time zone" },
		{ WINDOW "timezone: UTC+8", "not a known time zone" },
	};
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		char yaml[256];
		snprintf(yaml, sizeof(yaml), "rules: [{name: r, %s}]", cases[i][0]);
		assert_holds(error_for(yaml), cases[i][1]);
		assert_holds(error_for(yaml), "rules.yaml:1:");
	}
}

TEST(names_are_unique_and_safe_to_print)
{
	assert_holds(error_for("rules:\n- {name: a, " BUCKET "}\n- {name: a, " BUCKET "}"),
	             ":3:10: the rule on line 2");
	assert_holds(error_for("rules: [{name: 'a\"b', " BUCKET "}]"), "ASCII letters");
	assert_holds(error_for("rules: [{" BUCKET "}]"), "needs a `name`");
}

TEST(room_for_no_keys_is_an_error)
{
	assert_holds(error_for("memory: 0\nrules: [{name: a, " BUCKET "key: ip}]"), "`memory` is too small");
}

TEST(a_library_user_needs_nothing_of_the_other_sections)
{
	given("gateway: {anything: 1}\njwt: {secret: '${PENSTOCK_TEST_UNSET}'}\nredis: {url: x}\nrules: [{name: "
	      "r, " BUCKET "}]");
	assert_answer(ASK(NULL), "allow r 4");
	given("");
	assert_answer(ASK(NULL), "allow - unlimited");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(an_unknown_name_comes_with_its_place_and_the_nearest),
		RULES_TEST(a_misspelt_http_attribute_is_an_error_where_only_the_gateway_asks),
		RULES_TEST(a_missing_algorithm_shows_the_four),
		RULES_TEST(a_bad_setting_is_named_with_its_cause),
		RULES_TEST(names_are_unique_and_safe_to_print),
		RULES_TEST(room_for_no_keys_is_an_error),
		RULES_TEST(a_library_user_needs_nothing_of_the_other_sections),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
