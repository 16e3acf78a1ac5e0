#include "clock.h"
#include "penstock/retry.h"

static struct penstock_retry *retry;

static struct penstock_attempts begin(struct penstock_retry_options options)
{
	options.clock = &fake_clock;
	penstock_retry_free(retry);
	now_ns = 0;
	assert_int_equal(penstock_retry_new(&options, &retry), 0);
	return penstock_retry_begin(retry);
}

static int64_t next_delay(struct penstock_attempts *attempts, int64_t retry_after_ns)
{
	int64_t delay_ns = -1;
	assert_int_equal(penstock_retry_next(attempts, retry_after_ns, &delay_ns), PENSTOCK_TRY_AGAIN);
	return delay_ns;
}

TEST(backoff_doubles_to_its_cap_and_never_overflows)
{
	struct penstock_attempts attempts =
	        begin((struct penstock_retry_options){ .attempts = 5000, .spare = 5000, .jitter = PENSTOCK_NO_JITTER });
	for (int attempt = 1; attempt < 5000; attempt++)
		assert_int_equal(next_delay(&attempts, 0), attempt < 10 ? 100 * MS << (attempt - 1) : 30 * SECOND);
	assert_int_equal(penstock_retry_next(&attempts, 0, &(int64_t){ 0 }), PENSTOCK_OUT_OF_ATTEMPTS);
}

TEST(jitter_spreads_delays_over_its_share_and_never_undercuts_retry_after)
{
	size_t tenths[10] = { 0 };
	begin((struct penstock_retry_options){ .budget = 1 });
	for (int call = 0; call < 2000; call++) {
		struct penstock_attempts attempts = penstock_retry_begin(retry);
		const int64_t backoff_ns = next_delay(&attempts, 2 * SECOND) - 2 * SECOND;
		assert_in_range(backoff_ns, 50 * MS, 100 * MS);
		tenths[backoff_ns / (5 * MS) % 10]++;
	}
	for (size_t index = 0; index < 10; index++)
		assert_in_range(tenths[index], 100, 300);
}

TEST(no_attempt_starts_after_the_deadline)
{
	struct penstock_attempts attempts = begin(
	        (struct penstock_retry_options){ .attempts = 99, .deadline_ns = SECOND, .jitter = PENSTOCK_NO_JITTER });
	assert_int_equal(penstock_retry_next(&attempts, INT64_MAX, &(int64_t){ 0 }), PENSTOCK_OUT_OF_TIME);
	while (penstock_retry_wait(&attempts, 0))
		continue;
	assert_int_equal(now_ns, 700 * MS);
	assert_int_equal(attempts.made, 4);
}

TEST(an_outage_brings_only_the_budgeted_retries_however_long_things_went_well)
{
	begin((struct penstock_retry_options){ .attempts = 10 });
	for (int call = 0; call < 100000; call++)
		penstock_retry_begin(retry);
	size_t retries = 0;
	for (int call = 0; call < 1000; call++)
		for (struct penstock_attempts attempts = penstock_retry_begin(retry);
		     penstock_retry_wait(&attempts, 0);)
			retries++;
	assert_in_range(retries, 229, 230);
}

TEST(bad_options_are_refused)
{
	const struct penstock_retry_options bad[] = {
		{ .factor = 0.5 },     { .jitter = 2 }, { .budget = -1 }, { .backoff_ns = 2, .max_backoff_ns = 1 },
		{ .deadline_ns = -1 },
	};
	for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
		assert_int_equal(penstock_retry_new(&bad[index], &retry), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(backoff_doubles_to_its_cap_and_never_overflows),
		cmocka_unit_test(jitter_spreads_delays_over_its_share_and_never_undercuts_retry_after),
		cmocka_unit_test(no_attempt_starts_after_the_deadline),
		cmocka_unit_test(an_outage_brings_only_the_budgeted_retries_however_long_things_went_well),
		cmocka_unit_test(bad_options_are_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
