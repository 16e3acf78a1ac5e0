/* Usage: test_simulation_fleet [FIRST_SEED COUNT | SEED]
 * A seed alone also prints its whole history. */
#include <stdlib.h>
#include <string.h>

#include "simulation/check/check.h"
#include "simulation/run.h"
#include "simulation/world/scripts.h"
#include "test.h"

#define USUAL_SEEDS 40
#define REPLAYED_SEEDS 2

static uint64_t first_seed = 1, seed_count = USUAL_SEEDS, seed;
static bool shows_history;
static const char *program;

static int say_how_to_replay(void **state)
{
	(void)state;
	if (seed)
		printf("Seed %lu failed. To replay it: %s %lu\n", seed, program, seed);
	return 0;
}

TEST(every_history_keeps_every_promise)
{
	for (seed = first_seed; seed < first_seed + seed_count; seed++) {
		run_seed(seed);
		if (shows_history)
			history_describe(stdout);
		const bool is_kept = check_history();
		world_end();
		assert_true(is_kept);
	}
	seed = 0;
	printf("%zu requests, of which %zu did without Redis. Checked: %zu admissions, %zu by a node's part, %zu "
	       "refusals, %zu figures exactly, %zu permits given and %zu refused\n",
	       reach.calls, reach.fallbacks, reach.admissions, reach.shares, reach.refusals, reach.exact_figures,
	       reach.permits, reach.permit_refusals);
	printf("Of the admissions, %zu were under an override, %zu by a calendar, %zu under a warm-up or ramp (with "
	       "%zu "
	       "refusals) and %zu after a crash. Also %zu refusals by a breaker, %zu trials, %zu full tables, and in "
	       "waiting "
	       "rooms %zu turns and %zu waits\n",
	       reach.overridden, reach.by_calendar, reach.climbing, reach.climbing_refusals, reach.recovered,
	       reach.breaker_refusals, reach.trials, reach.full_tables, reach.turns, reach.waits);
	if (seed_count >= USUAL_SEEDS)
		assert_true(reach.shares && reach.refusals && reach.exact_figures && reach.permits &&
		            reach.permit_refusals && reach.overridden && reach.by_calendar && reach.climbing &&
		            reach.climbing_refusals && reach.recovered && reach.breaker_refusals && reach.trials &&
		            reach.full_tables && reach.turns && reach.waits);
}

static char *told_history(void)
{
	char *text;
	size_t length;
	FILE *out = open_memstream(&text, &length);
	run_seed(seed);
	history_describe(out);
	world_end();
	fclose(out);
	return text;
}

TEST(a_seed_gives_the_same_history_each_time)
{
	for (seed = first_seed; seed < first_seed + REPLAYED_SEEDS; seed++) {
		char *first = told_history(), *second = told_history();
		assert_true(strcmp(first, second) == 0);
		free(first);
		free(second);
	}
	seed = 0;
}

int main(int count, char **arguments)
{
	program = arguments[0];
	if (count > 1) {
		first_seed = strtoull(arguments[1], NULL, 10);
		seed_count = count > 2 ? strtoull(arguments[2], NULL, 10) : 1;
		shows_history = count == 2;
	}
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(every_history_keeps_every_promise, say_how_to_replay),
		cmocka_unit_test_teardown(a_seed_gives_the_same_history_each_time, say_how_to_replay),
	};
	return cmocka_run_group_tests(tests, scripts_start_redis, scripts_stop_redis);
}
