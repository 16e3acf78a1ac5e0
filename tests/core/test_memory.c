/* The key table, through the limiter: growth, reuse and what happens when it is full. */
#include <errno.h>

#include "core/fixture.h"

#define KIB ((size_t)1024)

static uint64_t touch(uint64_t first_id, uint64_t count, enum penstock_verdict verdict)
{
	uint64_t matching = 0;
	for (uint64_t id = first_id; id < first_id + count; id++)
		matching += penstock_take_id(limiter, id, 1).verdict == verdict;
	return matching;
}

TEST(no_room_for_keys_is_an_error)
{
	struct penstock_limiter *made = NULL;
	assert_int_equal(penstock_limiter_new(&TOKEN(1, HOUR), &(struct penstock_options){ .memory_bytes = 1 }, &made),
	                 -ENOSPC);
	assert_null(made);
}

TEST(the_table_starts_small_and_loses_no_key_as_it_grows)
{
	start(TOKEN(1, HOUR));
	assert_in_range(penstock_limiter_usage(limiter).bytes, 1, 64 * KIB);
	uint64_t seed = 1;
	for (uint64_t id = 0; id < 1000000; id++) {
		assert_true(passes(penstock_take_id(limiter, id, 1)));
		assert_int_equal(penstock_take_id(limiter, random_below(&seed, id + 1), 1).verdict, PENSTOCK_DENY);
	}
	assert_int_equal(touch(0, 1000000, PENSTOCK_DENY), 1000000);
	assert_in_range(penstock_limiter_usage(limiter).bytes, 32 * 1000000, 48 * 1000000);
}

TEST(a_full_table_refuses_new_keys_and_forgives_no_debt)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start_with(LIMIT(algorithm, 1, HOUR), (struct penstock_options){ .memory_bytes = 64 * KIB });
		const uint64_t held = touch(0, 10000, PENSTOCK_ALLOW);
		assert_in_range(held, 800, 2048);
		assert_int_equal(touch(0, 10000, PENSTOCK_DENY), held);
		assert_int_equal(touch(10000, 100, PENSTOCK_UNAVAILABLE), 100);
		assert_int_equal(penstock_take_id(limiter, 20000, 2).verdict, PENSTOCK_NEVER);
		now_ns = HOUR;
		assert_int_equal(touch(20000, held, PENSTOCK_ALLOW), held);
		assert_int_equal(penstock_limiter_usage(limiter).bytes, 64 * KIB);
	}
}

TEST(a_full_table_finds_its_only_expired_key)
{
	start_with(SLIDING(1, HOUR), (struct penstock_options){ .memory_bytes = 1024 * KIB });
	assert_int_equal(touch(0, 1, PENSTOCK_ALLOW), 1);
	now_ns = MINUTE;
	assert_true(touch(1, 30000, PENSTOCK_UNAVAILABLE) > 0);
	now_ns = HOUR;
	assert_int_equal(touch(40000, 1, PENSTOCK_ALLOW), 1);
	assert_int_equal(touch(40001, 1, PENSTOCK_UNAVAILABLE), 1);
}

TEST(eviction_admits_every_new_key_and_prefers_the_least_used)
{
	start_with(TOKEN(100, HOUR), (struct penstock_options){ .memory_bytes = 64 * KIB, .evict_when_full = true });
	assert_true(passes(take(100)));
	assert_int_equal(touch(0, 50000, PENSTOCK_ALLOW), 50000);
	assert_int_equal(penstock_limiter_usage(limiter).bytes, 64 * KIB);
	assert_false(passes(take(1)));
}

TEST(memory_follows_the_live_keys_and_not_all_that_were_seen)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 1, SECOND));
		for (uint64_t id = 0; id < 1000000; id++, now_ns += SECOND / 10000) {
			assert_true(passes(penstock_take_id(limiter, id, 1)));
			/* Forgetting its neighbours must not lose a live key. */
			const uint64_t recent =
			        algorithm == PENSTOCK_FIXED_WINDOW ? id - id % 10000 / 2 : id - (id < 9999 ? id : 9999);
			assert_false(passes(penstock_take_id(limiter, recent, 1)));
		}
		assert_in_range(penstock_limiter_usage(limiter).bytes, 1, 2048 * KIB);
	}
}

TEST(keys_that_expire_between_their_requests_stay_for_a_second)
{
	start(TOKEN(1000000, SECOND));
	for (uint64_t id = 0; id < 1000; id++, now_ns += SECOND / 10000)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_int_equal(penstock_limiter_usage(limiter).keys, 1000);
	now_ns += SECOND;
	assert_int_equal(touch(1000, 10000, PENSTOCK_ALLOW), 10000);
	assert_int_equal(penstock_limiter_usage(limiter).keys, 10000);
}

TEST(a_flood_of_keys_that_expire_at_once_takes_little_memory)
{
	start(TOKEN(1000000, SECOND));
	for (uint64_t id = 0; id < 500000; id++, now_ns += 1000)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_in_range(penstock_limiter_usage(limiter).bytes, 1, 6144 * KIB);
}

TEST(a_forgotten_window_is_not_granted_again_when_the_clock_steps_back)
{
	start(FIXED(1, MINUTE));
	assert_true(passes(take(1)));
	now_ns = MINUTE + SECOND;
	touch(0, 1000, PENSTOCK_ALLOW);
	assert_int_equal(penstock_limiter_usage(limiter).keys, 1000);
	now_ns = SECOND;
	assert_true(passes(take(1)));
	assert_int_equal(take(1).retry_after_ns, 2 * MINUTE - SECOND);
	now_ns = MINUTE;
	assert_false(passes(take(1)));
}

TEST(a_table_shrinks_and_grows_with_its_traffic_and_loses_no_live_key)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 1, SECOND));
		uint64_t next_id = 0;
		for (int wave = 0; wave < 2; wave++) {
			assert_int_equal(touch(next_id, 120000, PENSTOCK_ALLOW), 120000);
			const size_t peak_bytes = penstock_limiter_usage(limiter).bytes;
			next_id += 120000;
			for (int second = 0; second < 400; second++, next_id += 200) {
				now_ns += SECOND;
				assert_int_equal(touch(next_id, 200, PENSTOCK_ALLOW), 200);
				assert_int_equal(touch(next_id, 200, PENSTOCK_DENY), 200);
			}
			assert_in_range(penstock_limiter_usage(limiter).bytes, 1, peak_bytes / 2);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_room_for_keys_is_an_error),
		cmocka_unit_test(the_table_starts_small_and_loses_no_key_as_it_grows),
		cmocka_unit_test(a_full_table_refuses_new_keys_and_forgives_no_debt),
		cmocka_unit_test(a_full_table_finds_its_only_expired_key),
		cmocka_unit_test(eviction_admits_every_new_key_and_prefers_the_least_used),
		cmocka_unit_test(memory_follows_the_live_keys_and_not_all_that_were_seen),
		cmocka_unit_test(keys_that_expire_between_their_requests_stay_for_a_second),
		cmocka_unit_test(a_flood_of_keys_that_expire_at_once_takes_little_memory),
		cmocka_unit_test(a_forgotten_window_is_not_granted_again_when_the_clock_steps_back),
		cmocka_unit_test(a_table_shrinks_and_grows_with_its_traffic_and_loses_no_live_key),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
