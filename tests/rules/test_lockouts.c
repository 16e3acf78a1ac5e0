/* Rules that count failures: `block_for` with `refund` or `reset_on`. */
#include "change.h"
#include "penstock/protection.h"

#define LOGIN "algorithm: sliding-window, rate: 3/15min, block_for: 15min, "
#define MINUTE PENSTOCK_MINUTE

static void end_with(struct penstock_job *job, unsigned status)
{
	penstock_report(job, &(struct penstock_report){ .status = status });
	penstock_finish(job);
}

/* Returns: whether the attempt was let through. */
static bool attempt(const char *user, unsigned status)
{
	struct penstock_job job = { 0 };
	submit(&job, USER(user));
	const bool is_allowed = job.answer.verdict == PENSTOCK_ALLOW;
	end_with(&job, status);
	return is_allowed;
}

/* Returns: how long the user must wait, or 0. */
static int64_t wait_of(const char *user)
{
	struct penstock_request request = USER(user);
	request.rehearse = true;
	return decide(request).retry_after_ns;
}

TEST(correct_logins_at_once_lock_nobody_out)
{
	struct penstock_job jobs[4] = { 0 };
	given(RULE(LOGIN "refund: [2xx]"));
	for (size_t i = 0; i < 4; i++)
		submit(&jobs[i], USER("ann"));
	assert_answer(jobs[3].answer, "deny r 0");
	assert_int_equal(jobs[3].answer.retry_after_ns, SECOND);
	for (size_t i = 0; i < 4; i++)
		end_with(&jobs[i], 200);
	assert_answer(decide(USER("ann")), "allow r 2");
}

TEST(the_lock_starts_with_the_last_failure_that_counts)
{
	given(RULE(LOGIN "refund: [2xx]"));
	assert_true(attempt("eve", 401));
	fixture.now_ns += 840 * SECOND;
	assert_true(attempt("eve", 401));
	fixture.now_ns += 59 * SECOND;
	assert_true(attempt("eve", 401));
	for (int64_t left = 900; left; left--, fixture.now_ns += SECOND)
		assert_int_equal(decide(USER("eve")).retry_after_ns, left * SECOND);
	assert_true(attempt("eve", 200));
}

TEST(failures_that_never_share_a_window_lock_nobody_out)
{
	given(RULE(LOGIN "refund: [2xx]"));
	for (int i = 0; i < 20; i++, fixture.now_ns += 450 * SECOND)
		assert_true(attempt("ann", 401));
}

TEST(a_failure_beside_calls_in_flight_locks_nobody_out)
{
	struct penstock_job jobs[2] = { 0 };
	given(RULE(LOGIN "refund: [2xx]"));
	submit(&jobs[0], USER("ann"));
	submit(&jobs[1], USER("ann"));
	assert_true(attempt("ann", 401));
	assert_int_equal(wait_of("ann"), SECOND);
	end_with(&jobs[0], 401);
	end_with(&jobs[1], 200);
	assert_true(attempt("ann", 200));
}

TEST(guessing_in_parallel_gains_nothing)
{
	struct penstock_job jobs[50] = { 0 };
	unsigned allowed = 0;
	given(RULE(LOGIN "refund: [2xx]"));
	for (size_t i = 0; i < LENGTH_OF(jobs); i++) {
		submit(&jobs[i], USER("eve"));
		allowed += jobs[i].answer.verdict == PENSTOCK_ALLOW;
	}
	assert_int_equal(allowed, 3);
	fixture.now_ns += MINUTE;
	for (size_t i = 0; i < LENGTH_OF(jobs); i++)
		end_with(&jobs[i], 401);
	assert_int_equal(wait_of("eve"), 15 * MINUTE);
}

TEST(a_refusal_does_not_lock_a_key_out_again)
{
	given(RULE("algorithm: sliding-window, rate: 1/h, block_for: 20min, refund: 2xx"));
	assert_true(attempt("eve", 401));
	fixture.now_ns += 59 * MINUTE;
	assert_int_equal(decide(USER("eve")).retry_after_ns, MINUTE);
	fixture.now_ns += MINUTE;
	assert_true(attempt("eve", 200));
}

TEST(a_call_without_a_known_outcome_is_a_failure_until_it_is_given_back)
{
	struct penstock_job job = { 0 };
	given(RULE("algorithm: sliding-window, rate: 3/min, block_for: 1h, refund: 2xx"));
	decide(USER("eve"));
	submit(&job, USER("eve"));
	penstock_finish(&job);
	submit(&job, USER("eve"));
	penstock_report(&job, &(struct penstock_report){ .status = 200, .is_in_doubt = true });
	penstock_finish(&job);
	assert_int_equal(wait_of("eve"), 60 * MINUTE);
	const struct penstock_request request = USER("eve");
	assert_int_equal(penstock_give_back(fixture.caller, &request), 0);
	assert_true(attempt("eve", 401));
	assert_int_equal(wait_of("eve"), 60 * MINUTE);
}

TEST(a_call_that_never_went_ahead_is_no_failure)
{
	given(RULE("algorithm: fixed-window, rate: 1/day, block_for: 1h, refund: 2xx"));
	for (int i = 0; i < 4; i++) {
		struct penstock_job job = { 0 };
		submit(&job, USER("ann"));
		assert_answer(job.answer, "allow r 0");
		if (i % 2)
			penstock_report(&job, &(struct penstock_report){ .status = 502 });
		penstock_cancel(&job);
	}
}

TEST(a_rule_that_refunds_only_errors_locks_out_on_a_refusal)
{
	given(RULE("algorithm: sliding-window, rate: 2/min, block_for: 1h, refund: 5xx"));
	assert_true(attempt("ann", 200) && attempt("ann", 200));
	fixture.now_ns += MINUTE;
	assert_true(attempt("ann", 200) && attempt("ann", 200));
	assert_int_equal(decide(USER("ann")).retry_after_ns, 60 * MINUTE);
}

TEST(a_success_clears_the_key_under_reset_on)
{
	given(RULE(LOGIN "reset_on: [2xx]"));
	assert_true(attempt("eve", 401));
	for (int round = 0; round < 3; round++)
		assert_true(attempt("ann", 401) && attempt("ann", 401) && attempt("ann", 200));
	assert_true(attempt("eve", 401) && attempt("eve", 401));
	assert_int_equal(wait_of("eve"), 15 * MINUTE);

	given(RULE("algorithm: token-bucket, rate: 3/day, reset_on: 204"));
	assert_true(attempt("ann", 200) && attempt("ann", 204));
	assert_int_equal(count_allowed(5, USER("ann")), 3);
}

TEST(failures_count_by_the_keys_own_limit_and_under_every_algorithm)
{
	static const char *const algorithms[] = { "token-bucket", "sliding-window", "fixed-window" };
	for (size_t i = 0; i < LENGTH_OF(algorithms); i++) {
		char settings[200];
		snprintf(settings, sizeof(settings),
		         "key: user, algorithm: %s, rate: 2/h, overrides: {vip: 4/h}, block_for: 1day, refund: 2xx",
		         algorithms[i]);
		given_rule(settings);
		for (int failures = 0; failures < 4; failures++)
			assert_true(attempt("vip", 200) && attempt("vip", 401));
		assert_int_equal(wait_of("vip"), PENSTOCK_DAY);
	}
}

TEST(failures_outlast_a_reload_even_while_in_flight)
{
	struct penstock_job job = { 0 };
	given(RULE(LOGIN "refund: 2xx"));
	assert_true(attempt("eve", 401) && attempt("eve", 401));
	submit(&job, USER("eve"));
	struct penstock_caller *old =
	        follow_with(rules_of(RULE("algorithm: fixed-window, rate: 3/h, block_for: 2h, refund: 2xx")));
	end_with(&job, 401);
	penstock_caller_free(old);
	assert_int_equal(wait_of("eve"), 120 * MINUTE);
}

TEST(a_shadow_rule_reports_the_lockout_and_refuses_nothing)
{
	given(RULE(LOGIN "refund: 2xx, mode: shadow"));
	for (int i = 0; i < 3; i++, fixture.now_ns += MINUTE)
		assert_true(attempt("eve", 401));
	const struct penstock_answer answer = decide(USER("eve"));
	assert_answer(answer, "allow - unlimited");
	assert_int_equal(answer.outcomes->decision.retry_after_ns, 14 * MINUTE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RULES_TEST(correct_logins_at_once_lock_nobody_out),
		RULES_TEST(the_lock_starts_with_the_last_failure_that_counts),
		RULES_TEST(failures_that_never_share_a_window_lock_nobody_out),
		RULES_TEST(a_failure_beside_calls_in_flight_locks_nobody_out),
		RULES_TEST(guessing_in_parallel_gains_nothing),
		RULES_TEST(a_refusal_does_not_lock_a_key_out_again),
		RULES_TEST(a_call_without_a_known_outcome_is_a_failure_until_it_is_given_back),
		RULES_TEST(a_call_that_never_went_ahead_is_no_failure),
		RULES_TEST(a_rule_that_refunds_only_errors_locks_out_on_a_refusal),
		RULES_TEST(a_success_clears_the_key_under_reset_on),
		RULES_TEST(failures_count_by_the_keys_own_limit_and_under_every_algorithm),
		RULES_TEST(failures_outlast_a_reload_even_while_in_flight),
		RULES_TEST(a_shadow_rule_reports_the_lockout_and_refuses_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
