/* What a request may ask for itself, and what becomes of one that no rule covers or that repeats another. */
#include "change.h"
#include "rules/engine.h"

#define HOURLY "algorithm: fixed-window, rate: 3/h"

static struct penstock_request waiting_at_most(int64_t max_wait_ns, struct penstock_request request)
{
	request.max_wait_ns = max_wait_ns;
	return request;
}

TEST(exact_key_false_folds_any_attribute)
{
	static const char *const names[] = { "user", "header.x-user", "jwt.sub", "body.user" };
	for (size_t i = 0; i < LENGTH_OF(names); i++) {
		char settings[200];
		snprintf(settings, sizeof(settings), "key: %s, exact_key: false, " HOURLY, names[i]);
		given_rule(settings);
		assert_answer(ASK(names[i], "eve"), "allow r 2");
		assert_answer(ASK(names[i], "Eve", names[i], "eVe"), "allow r 1");
		assert_answer(ASK(names[i], " EVE "), "allow r 0");
		assert_holds(ASK(names[i], "eve", names[i], "ann").problem, "sent twice");
	}
	given_rule("key: [cookie.id, ip], exact_key: false, " HOURLY);
	assert_answer(ASK("header.cookie", "id=Eve", "ip", "10.0.0.1:80"), "allow r 2");
	assert_answer(ASK("header.cookie", "id=EVE", "ip", "10.0.0.1:81"), "allow r 1");
}

TEST(folding_one_rules_key_changes_no_other_rule_and_no_match)
{
	given("rules: [{name: folded, key: user, exact_key: false, " HOURLY "}, {name: kept, key: user, " HOURLY "},"
	      "        {name: only, match: {user: eve}, exact_key: false, key: user, " HOURLY "}]");
	ASK("user", "eve");
	const struct penstock_answer answer = ASK("user", "EVE");
	assert_int_equal(answer.outcome_count, 2);
	assert_int_equal(answer.outcomes[0].decision.remaining, 1);
	assert_int_equal(answer.outcomes[1].decision.remaining, 2);
}

TEST(beginning_to_fold_a_key_forgives_no_spelling)
{
	given(RULE(HOURLY ", block_for: 2h"));
	assert_int_equal(count_allowed(2, USER("ann")) + count_allowed(2, USER("BOB")) + count_allowed(4, USER("Eve")),
	                 7);
	change_to(RULE(HOURLY ", block_for: 2h, exact_key: false"));
	assert_int_equal(count_allowed(1, USER("ANN")) + count_allowed(1, USER("ann")), 1);
	assert_int_equal(count_allowed(3, USER("BOB")), 1);
	fixture.now_ns += PENSTOCK_HOUR;
	assert_int_equal(count_allowed(3, USER("BOB")), 3);
	const struct penstock_request eve = USER("Eve");
	assert_int_equal(decide(eve).retry_after_ns, PENSTOCK_HOUR);
	assert_int_equal(penstock_forget(fixture.caller, &eve, NULL), 0);
	assert_int_equal(count_allowed(3, eve), 3);
}

TEST(overrides_of_a_folded_key_are_folded_too)
{
	given(RULE(HOURLY ", exact_key: false, overrides: {Eve: 1/h}"));
	assert_answer(ASK("user", "EVE"), "allow r 0");
	assert_answer(ASK("user", "eve"), "deny r 0");
}

TEST(unmatched_refuse_refuses_what_no_enforced_rule_covers_now)
{
	given("unmatched: refuse\nrules:\n"
	      "- {name: pay, match: {to: pay}, unless: {user: root}, key: user, missing_key: skip, " HOURLY "}\n"
	      "- {name: trial, match: {to: trial}, mode: shadow, " HOURLY "}\n"
	      "- {name: later, match: {to: later}, active: {from: 2027-01-05T00:00:00Z}, " HOURLY "}\n");
	assert_answer(ASK("to", "pay", "user", "ann"), "allow pay 2");
	assert_answer(ASK("to", "pay"), "allow - unlimited");
	assert_answer(ASK("to", "pya", "user", "ann"), "never - 0");
	assert_answer(ASK("to", "pay", "user", "root"), "never - 0");
	assert_answer(ASK("to", "trial"), "never - 0");
	assert_answer(ASK("to", "later"), "never - 0");
	fixture.now_ns += PENSTOCK_DAY;
	assert_answer(ASK("to", "later"), "allow later 2");
	struct penstock_request request = USER("bob");
	request.only_rule = penstock_rules_at(fixture.rules, 1);
	assert_answer(decide(request), "allow - unlimited");
}

TEST(a_requests_max_wait_can_only_shorten_a_buckets)
{
	static const char *const rules[] = { RULE("algorithm: token-bucket, rate: 1/s, max_wait: 3s"),
		                             RULE("algorithm: leaky-bucket, rate: 1/s, capacity: 4") };
	for (size_t i = 0; i < LENGTH_OF(rules); i++) {
		given(rules[i]);
		assert_int_equal(count_allowed(9, waiting_at_most(PENSTOCK_NO_WAIT, USER("a"))), 1);
		assert_int_equal(decide(waiting_at_most(400 * MS, USER("a"))).retry_after_ns, 600 * MS);
		assert_int_equal(count_allowed(9, waiting_at_most(2 * SECOND, USER("a"))), 2);
		assert_int_equal(count_allowed(9, waiting_at_most(INT64_MAX, USER("a"))), 1);
	}
}

TEST(a_requests_max_wait_bounds_its_wait_for_a_permit)
{
	struct penstock_job holder = { 0 }, waiter = { 0 };
	given(RULE("concurrency: 1, max_wait: 5s"));
	submit(&holder, USER("a"));
	assert_int_equal(submit(&waiter, waiting_at_most(PENSTOCK_NO_WAIT, USER("a"))), 0);
	assert_answer(waiter.answer, "deny r 0");
	for (int64_t seconds = 2; seconds < 9; seconds += 6) {
		penstock_finish(&waiter);
		assert_int_equal(submit(&waiter, waiting_at_most(seconds * SECOND, USER("a"))), 1);
		assert_int_equal(penstock_caller_dispatch(fixture.caller),
		                 fixture.now_ns + earlier(seconds, 5) * SECOND);
	}
	penstock_finish(&waiter);
	penstock_finish(&holder);
}

#define TRANSFERS                                                                                                      \
	"unmatched: refuse\nrules:\n"                                                                                  \
	"- {name: cap, match: {to: pay}, key: user, cost: amount, idempotency: id, refund: 5xx,"                       \
	"   algorithm: fixed-window, rate: 100/day}\n"                                                                 \
	"- {name: calls, match: {user: ann}, " HOURLY "}\n"

static struct penstock_request repeated(struct penstock_request request)
{
	request.is_repeat = true;
	return request;
}

TEST(a_repeat_skips_only_the_rules_whose_attribute_it_has)
{
	given(TRANSFERS);
	assert_answer(decide(repeated(REQUEST("to", "pay", "user", "bob", "amount", "900", "id", "7"))),
	              "allow - unlimited");
	assert_answer(decide(repeated(REQUEST("to", "pay", "user", "bob", "amount", "900", "id", ""))),
	              "never cap 100");
	assert_int_equal(count_allowed(9, repeated(REQUEST("to", "pay", "user", "ann", "amount", "900", "id", "7"))),
	                 3);
}

/* Returns: a number for the request's name, times 100, plus its terms; or 0 if it has none. */
static unsigned identity_of(struct penstock_request request)
{
	struct buffer name = { 0 }, terms = { 0 };
	unsigned number = 0;
	if (ps_request_idempotency(fixture.caller, &request, &name, &terms))
		number = (uint16_t)ps_key_hash(&(struct key_secret){ 0 }, name.bytes, name.length).low * 100U +
		         (unsigned)terms.bytes[0];
	ps_buffer_free(&name);
	ps_buffer_free(&terms);
	return number;
}

TEST(a_request_is_named_by_its_key_and_idempotency_attribute)
{
	given(TRANSFERS);
	const struct penstock_request first = REQUEST("to", "pay", "user", "bob", "amount", "10", "id", "7");
	const unsigned identity = identity_of(first);
	assert_int_equal(identity % 100, 10);
	assert_int_equal(identity_of(REQUEST("to", "pay", "user", "bob", "amount", "11", "id", "7")), identity + 1);
	assert_int_not_equal(identity_of(REQUEST("to", "pay", "user", "bo", "amount", "10", "id", "b7")), identity);
	assert_int_not_equal(identity_of(REQUEST("to", "pay", "user", "bob", "amount", "10", "id", "7", "id", "8")),
	                     identity);
	const struct penstock_request plain = REQUEST("to", "pay", "user", "bob", "amount", "10");
	assert_int_equal(identity_of(plain), 0);
	assert_int_equal(penstock_request_needs(fixture.caller, &plain), 0);
	assert_int_equal(penstock_request_needs(fixture.caller, &first), PENSTOCK_NEEDS_IDEMPOTENCY);

	struct penstock_job job = { 0 };
	submit(&job, first);
	assert_answer(job.answer, "allow cap 90");
	assert_false(ps_job_was_refunded(&job));
	penstock_report(&job, &(struct penstock_report){ .status = 503 });
	assert_true(ps_job_was_refunded(&job));
	penstock_finish(&job);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(exact_key_false_folds_any_attribute),
		RULES_TEST(folding_one_rules_key_changes_no_other_rule_and_no_match),
		RULES_TEST(beginning_to_fold_a_key_forgives_no_spelling),
		RULES_TEST(overrides_of_a_folded_key_are_folded_too),
		RULES_TEST(unmatched_refuse_refuses_what_no_enforced_rule_covers_now),
		RULES_TEST(a_requests_max_wait_can_only_shorten_a_buckets),
		RULES_TEST(a_requests_max_wait_bounds_its_wait_for_a_permit),
		RULES_TEST(a_repeat_skips_only_the_rules_whose_attribute_it_has),
		RULES_TEST(a_request_is_named_by_its_key_and_idempotency_attribute),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
