#include <fnmatch.h>

#include "fixture.h"
#include "rules/match/routes.h"
#include "rules/value/uri.h"

static void given_selector(const char *settings)
{
	char rule[1024];
	snprintf(rule, sizeof(rule), "algorithm: fixed-window, rate: 0/s, %s", settings);
	given_rule(rule);
}

static bool covers(struct penstock_request request)
{
	const struct penstock_answer answer = decide(request);
	assert_int_equal(answer.status, 0);
	return answer.outcome_count;
}

#define COVERS(...) covers(REQUEST(__VA_ARGS__))

static void assert_paths(const char *const *paths, bool covered)
{
	for (; *paths; paths++)
		if (COVERS("path", *paths) != covered)
			fail_msg("%s is %s", *paths, covered ? "not covered" : "covered");
}

TEST(respelling_a_path_gains_nothing)
{
	given_selector("match: {path: /a/login}");
	assert_paths(NAMES("/a/login", "/a//login", "/a/%6cogin", "/a/./login", "/A/LOGIN/", "//a/b/../login",
	                   "/../a/login", "/a;v=1/login;jsessionid=2", "/a/x/..;/login", "/a/x/%2e%2E/login",
	                   "/a%2flogin", "/a\\login", "/a/login?x=/../..", "/a/login#x", "http://shop.example/a/login",
	                   "a/login", "/a/login;x%2f..%2fother"),
	             true);
	assert_paths(
	        NAMES("/a/login2", "/a/login/x", "/a", "/a/%256cogin", "/a/login/..", "/b?/a/login", "", "/%", "/%6"),
	        false);
}

TEST(a_star_crosses_segments_and_a_name_does_not)
{
	given_selector("match: {path: ['/pay/*', '/buy/{item}', '*.php', '/v{n}.json/x']}");
	assert_paths(NAMES("/pay", "/pay/", "/pay/a/b", "/buy/1", "/buy/a%2Fb", "/a/b.PHP", "/v12.json/x"), true);
	assert_paths(NAMES("/payment", "/buy", "/buy/", "/buy/1/2", "/a.php/b", "/v.json/x", "/v1/.json/x"), false);
}

TEST(all_attributes_must_match_and_any_of_a_list)
{
	given_selector("match: {method: [post, PUT], host: '*.Shop.example', header.X-Plan: free}");
	assert_true(COVERS("method", "POST", "host", "A.shop.example.:8080", "header.x-plan", "free"));
	assert_true(COVERS("METHOD", "put", "host", "b.shop.example", "Header.X-PLAN", "free"));
	assert_false(COVERS("method", "GET", "host", "a.shop.example", "header.x-plan", "free"));
	assert_false(COVERS("method", "POST", "host", "shop.example", "header.x-plan", "free"));
	assert_false(COVERS("method", "POST", "host", "a.shop.example"));
}

TEST(queries_cookies_and_params_come_from_the_request)
{
	given_selector("match: {path: '/buy/{item}', param.item: 'sku-*', query.mode: a b, cookie.lang: fr}");
	assert_true(COVERS("path", "/buy/SKU-1?x&m%6Fde=A+b", "header.cookie", "a=1; lang=\"fr\""));
	assert_false(COVERS("path", "/buy/book?mode=a+b", "header.cookie", "lang=fr"));
	assert_false(COVERS("path", "/buy/sku-1?xmode=a+b", "header.cookie", "lang=fr"));
	assert_false(COVERS("path", "/buy/sku-1?mode=a+b", "header.cookie", "slang=fr"));
}

TEST(a_second_value_neither_escapes_a_rule_nor_earns_an_exemption)
{
	given_selector("match: {query.op: buy}, unless: [{header.x-role: [staff, admin]}, {jwt.roles: admin}]");
	assert_true(COVERS("path", "/?op=look&op=buy"));
	assert_false(COVERS("path", "/?op=buy", "header.x-role", "staff", "header.x-role", "admin"));
	assert_true(COVERS("path", "/?op=buy", "header.x-role", "guest", "header.x-role", "admin"));
	assert_true(COVERS("path", "/?op=buy", "header.x-role", "admin", "header.x-role", "guest"));
	assert_true(
	        COVERS("path", "/?op=buy", "header.x-role", "admin", "header.x-role", "x", "header.x-role", "admin"));
	assert_false(COVERS("path", "/?op=buy", "jwt.roles", "user", "jwt.roles", "admin"));
}

TEST(an_ambiguous_path_earns_no_exemption)
{
	given_selector("unless: {path: /health}");
	assert_paths(NAMES("/health", "/Health/"), false);
	assert_paths(NAMES("/files/..%2fhealth", "/files\\..\\health"), true);
}

TEST(an_untrusted_proxy_gets_no_exemption_by_address)
{
	given_selector("match: {ip: [10.0.0.0/8, '2001:db8::/32', '192.0.*']}, unless: {ip: 10.1.0.0/16}");
	assert_true(COVERS("ip", "10.2.0.1"));
	assert_true(COVERS("ip", "[2001:DB8::1]:443"));
	assert_true(COVERS("ip", "::ffff:c000:201"));
	assert_false(COVERS("ip", "11.0.0.1"));
	assert_false(COVERS("ip", "10.1.0.1"));
	assert_true(covers(via_untrusted_proxy(REQUEST("ip", "10.1.0.1"))));
}

static void random_text(uint64_t *seed, const char *alphabet, char *text, size_t most)
{
	size_t length = 1 + random_below(seed, most);
	text[length] = '\0';
	while (length--)
		text[length] = alphabet[random_below(seed, strlen(alphabet))];
}

TEST(the_quick_tests_of_a_path_agree_with_the_full_work)
{
	uint64_t seed = 5;
	unsigned quick = 0;
	for (int round = 0; round < 100000; round++) {
		char text[48] = "/";
		random_text(&seed, "abcdefghijklmnopqrstuvwxyz@[`Z////..;%2f?#\\\xc3", text + round % 2, 46);
		const struct penstock_text path = penstock_text(text);
		char *out = test_malloc(path.length + 1);
		const struct penstock_text resolved = { out, ps_path_resolve(path, round % 3, out) };
		quick += ps_path_is_resolved(path);
		assert_true(!ps_path_is_resolved(path) || text_equal(resolved, path));
		bool has_upper;
		struct penstock_text before_query, query;
		const size_t length = ps_resolved_path_length(path, &has_upper);
		ps_split_target(path, &before_query, &query);
		assert_true(!length || (length == before_query.length && has_upper == text_has(before_query, 'Z')));
		test_free(out);
	}
	assert_true(quick > 5000);
}

TEST(many_patterns_match_as_each_does_alone)
{
	enum {
		PATTERNS = 200
	};
	static char patterns[PATTERNS][8], yaml[PATTERNS * 100];
	uint64_t seed = 7;
	char *end = stpcpy(yaml, "rules:\n"), text[12];
	for (int i = 0; i < PATTERNS; i++) {
		random_text(&seed, "aabbc*", patterns[i], 7);
		end += sprintf(end, "- {name: r%d, algorithm: fixed-window, rate: 0/s, match: {v: '%s'}}\n", i,
		               patterns[i]);
	}
	given(yaml);
	for (int round = 0; round < 3000; round++) {
		random_text(&seed, "aabbc", text, 11);
		const struct penstock_answer answer = ASK("v", text);
		size_t next = 0;
		for (size_t i = 0; i < PATTERNS; i++) {
			const bool found = next < answer.outcome_count && answer.outcomes[next].rule->index == i;
			assert_int_equal(found, !fnmatch(patterns[i], text, 0));
			next += found;
		}
	}
}

TEST(a_long_near_miss_does_not_backtrack)
{
	static char text[60000];
	given_selector("match: {v: '*a*a*a*a*a*a*a*a*b'}");
	memset(text, 'a', sizeof(text) - 1);
	assert_false(COVERS("v", text));
}

TEST(the_body_is_needed_only_where_a_rule_reads_it)
{
	given("rules:\n"
	      "- {name: a, match: {path: /transfer, body.kind: wire}, key: jwt.sub, algorithm: fixed-window, rate: "
	      "1/s}\n"
	      "- {name: b, match: {path: /me}, unless: {jwt.role: admin}, algorithm: fixed-window, rate: 1/s}\n"
	      "- {name: c, match: {path: /new}, cost: body.n, mode: shadow, algorithm: fixed-window, rate: 1/s}\n"
	      "- {name: d, key: ip, algorithm: fixed-window, rate: 1/s}\n");
	static const struct {
		const char *path;
		unsigned needs;
	} cases[] = { { "/transfer", PENSTOCK_NEEDS_BODY | PENSTOCK_NEEDS_JWT },
		      { "/me", PENSTOCK_NEEDS_JWT },
		      { "/new", PENSTOCK_SHADOW_NEEDS_BODY },
		      { "/", 0 } };
	for (size_t i = 0; i < LENGTH_OF(cases); i++) {
		const struct penstock_request request = REQUEST("path", cases[i].path);
		assert_int_equal(penstock_request_needs(fixture.caller, &request), cases[i].needs);
	}
}

TEST(inputs_include_what_attributes_are_worked_out_from)
{
	given_selector("key: [cookie.id, query.q]");
	size_t count;
	const struct penstock_text *inputs = penstock_rules_inputs(fixture.rules, &count);
	const char *const *expected = NAMES("header.cookie", "cookie.id", "path", "query.q");
	assert_int_equal(count, 4);
	for (size_t i = 0; i < 4; i++)
		assert_string_equal(inputs[i].bytes, expected[i]);
}

TEST(a_request_takes_the_first_route_that_matches)
{
	struct penstock_error error;
	struct yaml_document *document;
	assert_int_equal(ps_document_parse(TEXT("[{match: {host: a}}, {match: {path: /api/*}}, {}]"), "routes",
	                                   &document, &error),
	                 0);
	const struct yaml_node *routes = ps_document_root(document);
	struct matcher *matcher = ps_routes_new(routes->items, routes->count, &error);
	ps_document_free(document);
	struct match_state *scratch = ps_match_state_new(matcher);
	const struct penstock_request requests[] = { REQUEST("path", "/api/x", "host", "a"),
		                                     REQUEST("path", "/API/x", "host", "b"), REQUEST("path", "/") };
	for (int i = 0; i < 3; i++)
		assert_int_equal(ps_routes_find(scratch, &requests[i]), i);
	ps_match_state_free(scratch);
	ps_matcher_free(matcher);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(respelling_a_path_gains_nothing),
		RULES_TEST(a_star_crosses_segments_and_a_name_does_not),
		RULES_TEST(all_attributes_must_match_and_any_of_a_list),
		RULES_TEST(queries_cookies_and_params_come_from_the_request),
		RULES_TEST(a_second_value_neither_escapes_a_rule_nor_earns_an_exemption),
		RULES_TEST(an_ambiguous_path_earns_no_exemption),
		RULES_TEST(an_untrusted_proxy_gets_no_exemption_by_address),
		RULES_TEST(many_patterns_match_as_each_does_alone),
		RULES_TEST(a_long_near_miss_does_not_backtrack),
		RULES_TEST(the_body_is_needed_only_where_a_rule_reads_it),
		RULES_TEST(inputs_include_what_attributes_are_worked_out_from),
		RULES_TEST(a_request_takes_the_first_route_that_matches),
		RULES_TEST(the_quick_tests_of_a_path_agree_with_the_full_work),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
