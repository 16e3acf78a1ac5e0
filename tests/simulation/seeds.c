#include "simulation/seeds.h"

#include <stdlib.h>
#include <string.h>

#include "simulation/run.h"
#include "simulation/world/scripts.h"
#include "test.h"

#define REPLAYED_SEEDS 2

static struct simulation chosen;
static uint64_t first_seed = 1, seed_count, seed;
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
		run_seed(seed, chosen.make_plan);
		if (shows_history)
			history_describe(stdout);
		const bool is_kept = chosen.check();
		world_end();
		assert_true(is_kept);
	}
	seed = 0;
	assert_true(chosen.summarize() || seed_count < chosen.usual_seeds);
}

static char *history_text(void)
{
	char *text;
	size_t length;
	FILE *out = open_memstream(&text, &length);
	run_seed(seed, chosen.make_plan);
	history_describe(out);
	world_end();
	fclose(out);
	return text;
}

TEST(a_seed_gives_the_same_history_each_time)
{
	for (seed = first_seed; seed < first_seed + REPLAYED_SEEDS; seed++) {
		char *first = history_text(), *second = history_text();
		assert_true(strcmp(first, second) == 0);
		free(first);
		free(second);
	}
	seed = 0;
}

int seeds_main(int count, char **arguments, struct simulation simulation)
{
	chosen = simulation;
	seed_count = chosen.usual_seeds;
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
