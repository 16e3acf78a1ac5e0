/* The limiter's calls. */
#include <errno.h>

#include "core/fixture.h"

TEST(keys_are_separate_whatever_their_bytes)
{
	start(TOKEN(1, HOUR));
	static const char zeros[100];
	for (int round = 0; round < 2; round++)
		for (size_t length = 0; length <= sizeof zeros; length++)
			assert_int_equal(passes(penstock_take(limiter, zeros, length, 1)), round == 0);
}

TEST(an_integer_key_is_its_own_bytes)
{
	start(TOKEN(1, HOUR));
	const uint64_t id = 42;
	assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_true(passes(penstock_take_id(limiter, id + 1, 1)));
	assert_false(passes(penstock_take(limiter, &id, sizeof id, 1)));
}

TEST(a_batch_is_decided_in_order)
{
	start(TOKEN(30, HOUR));
	struct penstock_item items[100];
	struct penstock_decision decisions[100];
	for (size_t index = 0; index < 100; index++)
		items[index] = (struct penstock_item){ index % 2 ? "odd" : "eve", 3, 1 };
	penstock_take_batch(limiter, items, 100, decisions);
	for (size_t index = 0; index < 100; index++) {
		assert_int_equal(passes(decisions[index]), index < 60);
		assert_int_equal(decisions[index].remaining, index < 60 ? 29 - index / 2 : 0);
	}
}

TEST(looking_charges_and_stores_nothing)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 3, SECOND));
		assert_int_equal(penstock_look(limiter, NULL, 0, 2).remaining, 3);
		assert_int_equal(take(0).remaining, 3);
		assert_int_equal(penstock_limiter_usage(limiter).keys, 0);
		assert_int_equal(take(2).remaining, 1);
		assert_int_equal(penstock_look(limiter, NULL, 0, 2).verdict, PENSTOCK_DENY);
	}
}

TEST(reset_renews_one_key)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 2, HOUR));
		assert_true(passes(penstock_take(limiter, "a", 1, 2)) && passes(penstock_take(limiter, "b", 1, 2)));
		penstock_reset(limiter, "a", 1);
		assert_true(passes(penstock_take(limiter, "a", 1, 2)));
		assert_false(passes(penstock_take(limiter, "b", 1, 1)));
	}
}

TEST(acquire_sleeps_exactly_until_the_request_is_admitted)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 1, 200 * MS));
		for (int64_t call = 0; call < 10; call++) {
			const struct penstock_decision decision = penstock_acquire(limiter, NULL, 0, 1, 200 * MS);
			assert_true(passes(decision) && !decision.wait_ns);
			assert_int_equal(now_ns, call * 200 * MS);
		}
	}
}

TEST(acquire_gives_up_at_once_when_the_timeout_is_too_short)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 2, SECOND));
		assert_true(passes(take(2)));
		assert_int_equal(penstock_acquire(limiter, NULL, 0, 1, 499 * MS).verdict, PENSTOCK_DENY);
		assert_int_equal(penstock_acquire(limiter, NULL, 0, 3, INT64_MAX).verdict, PENSTOCK_NEVER);
		assert_int_equal(now_ns, 0);
		assert_true(passes(penstock_acquire(limiter, NULL, 0, 2, INT64_MAX)));
		assert_int_equal(now_ns, SECOND);
	}
}

TEST(a_reservation_waits_no_longer_than_the_limit_allows)
{
	struct penstock_reservation reservation;
	start(TOKEN(1, SECOND, .max_wait_ns = SECOND));
	assert_int_equal(offer(2, 0), 2);
	assert_int_equal(penstock_reserve(limiter, NULL, 0, 1, HOUR, &reservation).retry_after_ns, SECOND);
}

TEST(a_changed_limit_applies_at_once_and_keeps_what_was_used)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 100, MINUTE));
		assert_int_equal(offer(20, 0), 20);
		change_to(LIMIT(algorithm, 10, MINUTE));
		assert_int_equal(take(1).verdict, PENSTOCK_DENY);
		assert_int_equal(take(1).remaining, 0);
		change_to(LIMIT(algorithm, 0, MINUTE));
		assert_int_equal(take(1).verdict, PENSTOCK_NEVER);
		change_to(LIMIT(algorithm, 200, MINUTE));
		assert_int_equal(take(1).remaining, 179);
	}
}

TEST(setting_the_same_limit_forgives_nothing)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 5, HOUR));
		assert_int_equal(offer(5, 0), 5);
		now_ns = MINUTE;
		const int64_t retry_after_ns = take(1).retry_after_ns;
		change_to(LIMIT(algorithm, 5, HOUR));
		assert_true(retry_after_ns > 0);
		assert_int_equal(take(1).retry_after_ns, retry_after_ns);
	}
}

TEST(a_key_drains_at_each_rate_while_it_holds)
{
	start(TOKEN(100, SECOND));
	assert_true(passes(take(100)));
	now_ns += 300 * MS;
	change_to(TOKEN(1, SECOND, .capacity = 100));
	now_ns += 10 * SECOND;
	change_to(TOKEN(7, SECOND, .capacity = 100));
	now_ns += SECOND;
	assert_int_equal(take(0).remaining, 30 + 10 + 7);
}

TEST(keys_survive_a_change_that_needs_larger_slots)
{
	const struct penstock_limit changes[][2] = {
		{ TOKEN(5, HOUR), TOKEN(999999937, DAY, .capacity = 50) },
		{ SLIDING(5, HOUR), SLIDING(50, HOUR, .slots = 60) },
	};
	for (size_t index = 0; index < 2; index++) {
		start(changes[index][0]);
		for (uint64_t id = 0; id < 20000; id++)
			assert_true(passes(penstock_take_id(limiter, id, 1 + id % 5)));
		change_to(changes[index][1]);
		for (uint64_t id = 0; id < 20000; id++)
			assert_int_equal(penstock_take_id(limiter, id, 0).remaining, 49 - id % 5);
	}
}

TEST(a_change_that_fails_leaves_the_old_limit)
{
	start_with(SLIDING(1, HOUR), (struct penstock_options){ .memory_bytes = 1 << 16 });
	for (uint64_t id = 0; id < 500; id++)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_int_equal(penstock_set_limit(limiter, &SLIDING(100, HOUR)), -ENOSPC);
	assert_int_equal(penstock_set_limit(limiter, &FIXED(100, HOUR)), -EINVAL);
	for (uint64_t id = 0; id < 500; id++)
		assert_int_equal(penstock_take_id(limiter, id, 1).verdict, PENSTOCK_DENY);
}

TEST(a_request_that_one_limiter_refuses_charges_no_other)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 10, MINUTE));
		struct penstock_limiter *users =
		        new_limiter(LIMIT(algorithm, 2, MINUTE), (struct penstock_options){ 0 });
		const char *callers = "aaaaaaaaaaaaaaaaaaaabbccddeef";
		for (size_t call = 0; callers[call]; call++) {
			const struct penstock_part parts[] = { { limiter, NULL, 0, 1 },
				                               { users, &callers[call], 1, 1 } };
			struct penstock_decision decision;
			const int speaker = penstock_take_all(parts, 2, &decision);
			assert_int_equal(passes(decision), call < 2 || (call >= 20 && callers[call] != 'f'));
			assert_true(passes(decision) || speaker == (callers[call] == 'a'));
		}
		penstock_limiter_free(users);
	}
}

TEST(several_limiters_wait_for_the_slowest_and_may_not_repeat)
{
	start(LEAKY(10, SECOND));
	struct penstock_limiter *other = new_limiter(TOKEN(3, SECOND), (struct penstock_options){ 0 });
	const struct penstock_part parts[] = { { limiter, NULL, 0, 1 }, { other, NULL, 0, 1 }, { limiter, "k", 1, 1 } };
	struct penstock_decision decision;
	penstock_take_all(parts, 2, &decision);
	assert_int_equal(penstock_take_all(parts, 2, &decision), 1);
	assert_int_equal(decision.remaining, 1);
	assert_int_equal(decision.wait_ns, 100 * MS);
	assert_int_equal(penstock_take_all(parts, 3, &decision), -EINVAL);
	assert_false(passes(decision));
	penstock_limiter_free(other);
}

/* A batch, a take and a reservation each have their own way to a key, and a refused key has another. */
TEST(every_call_gives_the_same_answers)
{
	const struct penstock_limit limits[] = {
		TOKEN(7, SECOND),        TOKEN(12347, HOUR, .capacity = 9, .max_wait_ns = SECOND),
		LEAKY(7, SECOND),        SLIDING(7, SECOND),
		SLIDING(15, 2 * SECOND), SLIDING(15, 2 * SECOND, .slots = 20),
		FIXED(7, SECOND)
	};
	uint64_t seed = 3;
	for (size_t kind = 0; kind < sizeof limits / sizeof *limits; kind++) {
		start(limits[kind]);
		struct penstock_limiter *batched = new_limiter(limits[kind], (struct penstock_options){ 0 });
		struct penstock_limiter *reserved = new_limiter(limits[kind], (struct penstock_options){ 0 });
		for (int round = 0; round < 200; round++, now_ns += (int64_t)random_below(&seed, 900) * MS) {
			struct penstock_item items[40];
			struct penstock_decision decisions[40];
			for (size_t index = 0; index < 40; index++)
				items[index] = (struct penstock_item){ "ab", random_below(&seed, 3),
					                               random_magnitude(&seed, 0, 20) };
			penstock_take_batch(batched, items, 40, decisions);
			for (size_t index = 0; index < 40; index++) {
				const struct penstock_item *item = &items[index];
				const struct penstock_decision looked =
				        penstock_look(limiter, item->key, item->key_length, item->cost);
				const struct penstock_decision taken =
				        penstock_take(limiter, item->key, item->key_length, item->cost);
				const struct penstock_decision others[] = {
					decisions[index],
					penstock_reserve(reserved, item->key, item->key_length, item->cost,
					                 limits[kind].algorithm == PENSTOCK_LEAKY_BUCKET
					                         ? DAY
					                         : limits[kind].max_wait_ns,
					                 &(struct penstock_reservation){ 0 }),
				};
				assert_int_equal(looked.verdict, taken.verdict);
				assert_int_equal(looked.retry_after_ns, taken.retry_after_ns);
				for (size_t other = 0; other < 2; other++) {
					assert_int_equal(others[other].verdict, taken.verdict);
					assert_int_equal(others[other].remaining, taken.remaining);
					assert_int_equal(others[other].wait_ns, taken.wait_ns);
					assert_int_equal(others[other].retry_after_ns, taken.retry_after_ns);
				}
			}
		}
		penstock_limiter_free(batched);
		penstock_limiter_free(reserved);
	}
}

TEST(a_debt_beyond_64_bits_is_not_cut_short)
{
	start(TOKEN(12347, SECOND));
	struct penstock_reservation reservation;
	assert_true(passes(penstock_reserve(limiter, NULL, 0, 1, 0, &reservation)));
	/* 2^64 ticks and a little more, at 10^9 ticks each. */
	penstock_reservation_settle(&reservation, UINT64_C(18446744074));
	for (int call = 0; call < 2; call++)
		assert_in_range(take(1).retry_after_ns, 17 * DAY, 18 * DAY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_are_separate_whatever_their_bytes),
		cmocka_unit_test(an_integer_key_is_its_own_bytes),
		cmocka_unit_test(a_batch_is_decided_in_order),
		cmocka_unit_test(looking_charges_and_stores_nothing),
		cmocka_unit_test(reset_renews_one_key),
		cmocka_unit_test(acquire_sleeps_exactly_until_the_request_is_admitted),
		cmocka_unit_test(acquire_gives_up_at_once_when_the_timeout_is_too_short),
		cmocka_unit_test(a_reservation_waits_no_longer_than_the_limit_allows),
		cmocka_unit_test(a_changed_limit_applies_at_once_and_keeps_what_was_used),
		cmocka_unit_test(setting_the_same_limit_forgives_nothing),
		cmocka_unit_test(a_key_drains_at_each_rate_while_it_holds),
		cmocka_unit_test(keys_survive_a_change_that_needs_larger_slots),
		cmocka_unit_test(a_change_that_fails_leaves_the_old_limit),
		cmocka_unit_test(a_request_that_one_limiter_refuses_charges_no_other),
		cmocka_unit_test(several_limiters_wait_for_the_slowest_and_may_not_repeat),
		cmocka_unit_test(every_call_gives_the_same_answers),
		cmocka_unit_test(a_debt_beyond_64_bits_is_not_cut_short),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
