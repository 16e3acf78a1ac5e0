/* Many threads get exactly the limit. The clock is frozen, so any other total is a race. */
#include <pthread.h>
#include <stdatomic.h>

#include "core/fixture.h"

#define THREADS 64

static pthread_barrier_t starting_line;
static uint64_t (*job)(uint64_t thread);
static _Atomic uint64_t next_thread, total;
static struct penstock_limiter *second_limiter;

static void *run_job(__attribute__((unused)) void *argument)
{
	pthread_barrier_wait(&starting_line);
	total += job(next_thread++);
	return NULL;
}

static uint64_t total_of(uint64_t (*each)(uint64_t thread))
{
	pthread_t threads[THREADS];
	job = each;
	next_thread = total = 0;
	pthread_barrier_init(&starting_line, NULL, THREADS);
	for (size_t index = 0; index < THREADS; index++)
		assert_int_equal(pthread_create(&threads[index], NULL, run_job, NULL), 0);
	for (size_t index = 0; index < THREADS; index++)
		pthread_join(threads[index], NULL);
	pthread_barrier_destroy(&starting_line);
	return total;
}

static uint64_t take_one_key(__attribute__((unused)) uint64_t thread)
{
	uint64_t passed = 0;
	for (int call = 0; call < 2000; call++)
		passed += passes(take(1));
	return passed;
}

TEST(one_key_admits_exactly_its_limit)
{
	FOR_EACH_ALGORITHM (algorithm) {
		for (uint64_t count = 20; count <= 100000; count *= 5000) {
			start(LIMIT(algorithm, count, SECOND));
			assert_int_equal(total_of(take_one_key), count);
		}
	}
}

#define KEYS 16000

/* Eight threads ask for each key. */
static uint64_t take_many_keys(uint64_t thread)
{
	uint64_t passed = 0;
	for (uint64_t id = thread / 8; id < KEYS; id += THREADS / 8)
		passed += passes(penstock_take_id(limiter, id, 1));
	return passed;
}

TEST(each_key_admits_exactly_its_limit_while_keys_move_and_expire)
{
	FOR_EACH_ALGORITHM (algorithm) {
		start(LIMIT(algorithm, 3, SECOND));
		for (int round = 0; round < 2; round++, now_ns += SECOND) {
			assert_int_equal(total_of(take_many_keys), 3 * KEYS);
			for (uint64_t id = 0; id < KEYS / 4; id++)
				assert_true(passes(penstock_take_id(limiter, KEYS + id, 1)));
		}
	}
}

/* Every limit holds 3, and each needs larger slots than the one before. */
static uint64_t take_or_change(uint64_t thread)
{
	const struct penstock_limit limits[] = { TOKEN(3, SECOND), TOKEN(999999937, DAY, .capacity = 3) };
	const uint64_t passed = take_many_keys(thread);
	return passed + (penstock_set_limit(limiter, &limits[thread % 2]) ? KEYS : 0);
}

TEST(changing_the_limit_under_load_admits_nothing_extra)
{
	start(TOKEN(3, SECOND));
	assert_int_equal(total_of(take_or_change), 3 * KEYS);
}

static uint64_t take_both_in_either_order(uint64_t thread)
{
	uint64_t passed = 0;
	for (uint64_t id = 0; id < 1000; id++) {
		const struct penstock_part site = { limiter, NULL, 0, 1 }, user = { second_limiter, &id, sizeof id, 1 };
		const struct penstock_part parts[] = { thread % 2 ? site : user, thread % 2 ? user : site };
		struct penstock_decision decision;
		passed += penstock_take_all(parts, 2, &decision) >= 0 && passes(decision);
	}
	return passed;
}

TEST(all_or_nothing_neither_deadlocks_nor_charges_in_part)
{
	start(TOKEN(100000, HOUR));
	second_limiter = new_limiter(SLIDING(5, HOUR), (struct penstock_options){ 0 });
	assert_int_equal(total_of(take_both_in_either_order), 5000);
	assert_int_equal(take(0).remaining, 95000);
	penstock_limiter_free(second_limiter);
}

/* Half the threads ask for a few keys, while the new keys of the others make the table shrink under them. */
static uint64_t take_few_keys_or_new_ones(uint64_t thread)
{
	uint64_t passed = 0;
	for (uint64_t call = 0; call < 500; call++) {
		if (thread % 2)
			passed += passes(penstock_take_id(limiter, call % 100, 1));
		else
			assert_true(passes(penstock_take_id(limiter, (thread + 1) << 32 | call, 1)));
	}
	return passed;
}

TEST(each_key_admits_exactly_its_limit_while_the_table_shrinks)
{
	start(TOKEN(50, SECOND));
	for (uint64_t id = 0; id < 200000; id++)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	const size_t bytes = penstock_limiter_usage(limiter).bytes;
	for (uint64_t id = 200000; penstock_limiter_usage(limiter).keys > 38000; id++, now_ns += MS)
		assert_true(passes(penstock_take_id(limiter, id, 1)));
	assert_int_equal(penstock_limiter_usage(limiter).bytes, bytes);
	now_ns += SECOND;
	assert_int_equal(total_of(take_few_keys_or_new_ones), 50 * 100);
	assert_in_range(penstock_limiter_usage(limiter).bytes, 1, bytes - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_key_admits_exactly_its_limit),
		cmocka_unit_test(each_key_admits_exactly_its_limit_while_keys_move_and_expire),
		cmocka_unit_test(changing_the_limit_under_load_admits_nothing_extra),
		cmocka_unit_test(all_or_nothing_neither_deadlocks_nor_charges_in_part),
		cmocka_unit_test(each_key_admits_exactly_its_limit_while_the_table_shrinks),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
