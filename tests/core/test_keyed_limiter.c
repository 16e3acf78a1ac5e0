/* What the rules need of a keyed limiter beyond the public calls: several limits, and shared memory. */
#include "core/fixture.h"
#include "core/limiter/export.h"

#define KIB ((size_t)1024)

static struct moment now(void)
{
	return moment_of(now_ns, now_ns);
}

static struct key key_of(uint64_t id)
{
	return ps_key_hash(&(struct key_secret){ { 0 } }, &id, sizeof id);
}

static struct charge decide(struct keyed_limiter *limiter, uint64_t id, uint32_t limit_index, uint64_t cost)
{
	struct charge charge = {
		.keyed_limiter = limiter, .key = key_of(id), .limit_index = limit_index, .cost = cost
	};
	ps_keyed_limiter_decide(&charge, 1, now(), true);
	return charge;
}

static struct keyed_limiter *new_keyed_limiter(const struct penstock_limit *limits, size_t count, struct budget *shared)
{
	struct keyed_limiter *limiter = NULL;
	now_ns = 0;
	assert_int_equal(
	        ps_keyed_limiter_new(&(struct keyed_limiter_options){ limits, count, 64 * KIB, shared, .evict = false },
	                             &limiter),
	        0);
	return limiter;
}

TEST(a_visit_to_a_faster_override_voids_the_refund_of_that_key_alone)
{
	const struct penstock_limit limits[] = { TOKEN(10, HOUR), TOKEN(10, SECOND) };
	struct keyed_limiter *limiter = new_keyed_limiter(limits, 2, NULL);
	const struct charge visitor = decide(limiter, 1, 0, 10), bystander = decide(limiter, 2, 0, 10);
	decide(limiter, 1, 1, 0);
	now_ns = SECOND;
	assert_true(passes(decide(limiter, 1, 0, 10).decision));
	assert_int_equal(ps_keyed_limiter_change(limiter, limits, 2, NULL, now()), 0);
	ps_keyed_limiter_settle(&visitor, 0, now());
	ps_keyed_limiter_settle(&bystander, 0, now());
	assert_int_equal(ps_keyed_limiter_used(limiter, visitor.key, now()), 10);
	assert_int_equal(ps_keyed_limiter_used(limiter, bystander.key, now()), 0);
	ps_keyed_limiter_free(limiter);
}

TEST(use_counts_debt_and_not_what_a_warm_up_withholds)
{
	const struct penstock_limit limits[] = { TOKEN(10, HOUR), LEAKY(10, HOUR), SLIDING(10, HOUR), FIXED(10, HOUR),
		                                 TOKEN(10, HOUR, .warmup_ns = DAY) };
	for (size_t index = 0; index < sizeof limits / sizeof *limits; index++) {
		struct keyed_limiter *limiter = new_keyed_limiter(&limits[index], 1, NULL);
		const struct charge charge = decide(limiter, 1, 0, 1);
		now_ns = SECOND;
		assert_int_equal(ps_keyed_limiter_used(limiter, charge.key, now()), 1);
		assert_int_equal(ps_keyed_limiter_settle(&charge, 25, now()), 0);
		assert_int_equal(ps_keyed_limiter_used(limiter, charge.key, now()), 25);
		ps_keyed_limiter_free(limiter);
	}
}

static uint64_t admitted(struct keyed_limiter *limiter, uint64_t first_id, uint64_t count)
{
	uint64_t passed = 0;
	for (uint64_t id = first_id; id < first_id + count; id++)
		passed += passes(decide(limiter, id, 0, 1).decision);
	return passed;
}

TEST(memory_that_a_flood_took_goes_back_once_its_keys_expire)
{
	struct budget shared = { .total_bytes = 2048 * KIB };
	struct keyed_limiter *flooded = new_keyed_limiter(&SLIDING(1, MINUTE), 1, &shared);
	struct keyed_limiter *other = new_keyed_limiter(&SLIDING(1, HOUR), 1, &shared);
	assert_int_equal(admitted(flooded, 0, 30000), 30000);
	now_ns = SECOND;
	assert_int_equal(admitted(flooded, 30000, 100), 100);
	while (ps_keyed_limiter_reclaim(flooded, SIZE_MAX, now()))
		continue;
	assert_in_range(admitted(other, 0, 20000), 500, 5000);

	now_ns = MINUTE;
	while (ps_keyed_limiter_reclaim(flooded, 1000, now()))
		assert_int_equal(admitted(flooded, 30000, 100), 0);
	assert_int_equal(ps_keyed_limiter_usage(flooded).keys, 100);
	assert_in_range(ps_keyed_limiter_usage(flooded).bytes, 1, 160 * KIB);
	assert_int_equal(admitted(other, 20000, 20000), 20000);
	ps_keyed_limiter_free(flooded);
	ps_keyed_limiter_free(other);
	assert_int_equal(shared.taken_bytes, 0);
}

TEST(a_table_that_was_grown_for_its_keys_does_not_shrink_while_they_come)
{
	struct budget shared = { .total_bytes = 2048 * KIB };
	struct keyed_limiter *limiter = new_keyed_limiter(&TOKEN(1, MINUTE), 1, &shared);
	assert_true(ps_keyed_limiter_preallocate(limiter, 20000));
	const size_t bytes = ps_keyed_limiter_usage(limiter).bytes;
	assert_int_equal(admitted(limiter, 0, 1000), 1000);
	assert_int_equal(ps_keyed_limiter_usage(limiter).bytes, bytes);
	ps_keyed_limiter_free(limiter);
}

TEST(a_small_crowded_table_loses_no_key_as_it_grows)
{
	const struct penstock_limit limit = { PENSTOCK_SLIDING_WINDOW, 10, .period_ns = PENSTOCK_HOUR };
	const struct moment at = { PENSTOCK_SECOND, PENSTOCK_SECOND };
	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct keyed_limiter *small;
		struct key keys[300];
		size_t count = 0;
		uint64_t random = seed;
		assert_int_equal(
		        ps_keyed_limiter_new(
		                &(struct keyed_limiter_options){ &limit, 1, .own_bytes = 8192 + 200 * seed }, &small),
		        0);
		for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
			keys[count] = key_from_words(random_next(&random), 0);
			count += ps_keyed_limiter_take(small, keys[count], 10, at).verdict == PENSTOCK_ALLOW;
		}
		while (count)
			assert_int_equal(ps_keyed_limiter_used(small, keys[--count], at), 10);
		ps_keyed_limiter_free(small);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_visit_to_a_faster_override_voids_the_refund_of_that_key_alone),
		cmocka_unit_test(use_counts_debt_and_not_what_a_warm_up_withholds),
		cmocka_unit_test(a_small_crowded_table_loses_no_key_as_it_grows),
		cmocka_unit_test(memory_that_a_flood_took_goes_back_once_its_keys_expire),
		cmocka_unit_test(a_table_that_was_grown_for_its_keys_does_not_shrink_while_they_come),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
