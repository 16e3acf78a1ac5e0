/* Keys that are exported and imported decide as if they had stayed. */
#include <errno.h>

#include "core/fixture.h"
#include "core/limiter/export.h"

#define KEYS 20000

struct copier {
	struct key_export export;
	struct keyed_limiter *to;
};

static struct keyed_limiter *new_keyed_limiter(const struct penstock_limit *limits, size_t count)
{
	struct keyed_limiter *keyed_limiter = NULL;
	assert_int_equal(ps_keyed_limiter_new(&(struct keyed_limiter_options){ .limits = limits,
	                                                                       .limit_count = count,
	                                                                       .own_bytes = 64 << 20 },
	                                      &keyed_limiter),
	                 0);
	return keyed_limiter;
}

static struct penstock_decision charge(struct keyed_limiter *keyed_limiter, uint64_t id, uint64_t cost, int64_t at_ns)
{
	struct charge one = { .keyed_limiter = keyed_limiter,
		              .key = ps_key_hash(&(struct key_secret){ { 0 } }, &id, sizeof id),
		              .limit_index = id % 2,
		              .cost = cost };
	ps_keyed_limiter_decide(&one, 1, moment_of(at_ns, at_ns), true);
	return one.decision;
}

static void copy_key(struct key_export *export, const struct saved_key *saved)
{
	assert_int_equal(ps_keyed_limiter_import(((struct copier *)export)->to, saved), 0);
}

TEST(every_key_arrives_once_while_the_table_grows)
{
	const struct penstock_limit limits[][2] = {
		{ TOKEN(5, HOUR), TOKEN(999999937, 300 * DAY, .capacity = 900000000) },
		{ LEAKY(50, HOUR, .warmup_ns = MINUTE), LEAKY(5, HOUR) },
		{ SLIDING(5, HOUR), SLIDING(50, HOUR) },
		{ FIXED(5, HOUR), FIXED(7, DAY) },
	};
	for (size_t index = 0; index < 4; index++) {
		struct keyed_limiter *from = new_keyed_limiter(limits[index], 2);
		static struct copier copier;
		copier = (struct copier){ .export.take = copy_key, .to = new_keyed_limiter(limits[index], 2) };
		assert_true(ps_keyed_limiter_preallocate(copier.to, (size_t)4 * KEYS));
		for (uint64_t call = 0; call < 2 * (uint64_t)KEYS; call++)
			charge(from, call % KEYS, 1 + call % 3, (int64_t)call);
		for (uint64_t newcomer = KEYS; ps_keyed_limiter_export(from, &copier.export, moment_of(MS, MS));)
			for (int more = 0; more < 50; more++)
				charge(from, newcomer++, 1, MS);
		for (uint64_t id = 0; id < KEYS; id++) {
			const struct penstock_decision stayed = charge(from, id, 2, 2 * MS),
			                               moved = charge(copier.to, id, 2, 2 * MS);
			assert_int_equal(moved.remaining, stayed.remaining);
			assert_int_equal(moved.retry_after_ns, stayed.retry_after_ns);
			assert_int_equal(moved.wait_ns, stayed.wait_ns);
		}
		ps_keyed_limiter_free(from);
		ps_keyed_limiter_free(copier.to);
	}
}

TEST(words_that_no_key_could_have_are_refused)
{
	const struct {
		struct penstock_limit limit;
		size_t count;
		uint64_t words[6];
	} cases[] = {
		{ TOKEN(5, HOUR), 2, { 1, 1 } },
		{ TOKEN(5, HOUR), 3, { 1, 1, 1 } },
		{ TOKEN(5, HOUR), 3, { UINT64_MAX, 1, 0 } },
		{ TOKEN(5, HOUR, .warmup_ns = MS), 6, { 1, 1, 0, SECOND, 0, 0 } },
		{ SLIDING(1, HOUR), 3, { 9, 10, 1 } },
		{ SLIDING(5, HOUR), 5, { 9, 2, 1, 1, 1 } },
		{ FIXED(5, HOUR), 2, { 1, UINT64_MAX } },
	};
	for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
		struct keyed_limiter *keyed_limiter = new_keyed_limiter(&cases[index].limit, 1);
		assert_int_equal(
		        ps_keyed_limiter_import(keyed_limiter, &(struct saved_key){ GLOBAL_KEY, 0, cases[index].count,
		                                                                    cases[index].words }),
		        -EINVAL);
		ps_keyed_limiter_free(keyed_limiter);
	}
}

TEST(a_resumed_clock_counts_the_time_stopped_and_never_goes_back)
{
	for (int64_t stopped_ns = -HOUR; stopped_ns <= HOUR; stopped_ns += 2 * HOUR) {
		struct clock clock;
		ps_clock_init(&clock, &(struct penstock_clock){ .monotonic_ns = fake_monotonic, .unix_ns = fake_unix });
		now_ns = 0;
		wall_offset_ns = 100 * DAY + stopped_ns;
		ps_clock_resume(&clock, moment_of(7 * DAY, 100 * DAY));
		now_ns = SECOND;
		assert_int_equal(clock_now(&clock).monotonic_ns, 7 * DAY + SECOND + (stopped_ns > 0 ? HOUR : 0));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_key_arrives_once_while_the_table_grows),
		cmocka_unit_test(words_that_no_key_could_have_are_refused),
		cmocka_unit_test(a_resumed_clock_counts_the_time_stopped_and_never_goes_back),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
