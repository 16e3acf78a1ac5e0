#include <time.h>

#include "clock.h"
#include "penstock/shedder.h"

static struct penstock_shedder *shedder;
static int64_t used_ns, backlog_ns;

static int64_t fake_cpu(__attribute__((unused)) void *context)
{
	return used_ns;
}

/* One core gets a piece of work each 100 microseconds, every twentieth at a high priority. */
static void run(int64_t cost_ns, int64_t seconds, size_t admitted[2])
{
	const int64_t gap_ns = 100000;
	admitted[0] = admitted[1] = 0;
	for (int64_t piece = 0; piece < seconds * SECOND / gap_ns; piece++, now_ns += gap_ns) {
		const bool is_high = piece % 20 == 0;
		if (penstock_shedder_admits(shedder, is_high)) {
			admitted[is_high]++;
			backlog_ns += cost_ns;
		}
		const int64_t worked_ns = backlog_ns < gap_ns ? backlog_ns : gap_ns;
		used_ns += worked_ns;
		backlog_ns -= worked_ns;
	}
}

TEST(it_holds_the_target_by_shedding_low_priority_and_stops_when_the_load_does)
{
	const struct penstock_shedder_options options = { .cores = 1, .cpu_ns = fake_cpu, .clock = &fake_clock };
	size_t admitted[2];
	assert_int_equal(penstock_shedder_new(&options, &shedder), 0);
	run(70000, 2, admitted);
	assert_int_equal(admitted[0] + admitted[1], 20000);

	run(MS, 8, admitted);
	run(MS, 2, admitted);
	assert_int_equal(admitted[1], 1000);
	assert_in_range(admitted[0] + admitted[1], 1550, 1650);
	assert_true(backlog_ns < 10 * MS);

	run(70000, 2, admitted);
	run(70000, 1, admitted);
	assert_int_equal(admitted[0] + admitted[1], 10000);
	penstock_shedder_free(shedder);
}

TEST(by_default_it_measures_this_process)
{
	const struct penstock_shedder_options options = { .cores = 0.01, .clock = &fake_clock };
	assert_int_equal(penstock_shedder_new(&options, &shedder), 0);
	for (const clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 100;)
		continue;
	now_ns += 100 * MS;
	const struct penstock_shedder_status status = penstock_shedder_status(shedder);
	assert_true(status.usage > 9 && status.admitted < 0.1);
	penstock_shedder_free(shedder);
	assert_int_equal(penstock_shedder_new(&(struct penstock_shedder_options){ .target = 80 }, &shedder), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_holds_the_target_by_shedding_low_priority_and_stops_when_the_load_does),
		cmocka_unit_test(by_default_it_measures_this_process),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
