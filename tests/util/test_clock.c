/* The system clock is the one thing that a fake cannot test. Each reading is bracketed by the kernel's own. */
#include <pthread.h>
#include <time.h>

#include "test.h"
#include "util/clock.h"

#define TOLERANCE_NS 50000
#define RUN_NS (100 * PENSTOCK_MILLISECOND) /* ten anchors */

static struct clock shared_clock;
static atomic_int strays;

static struct moment kernel_now(void)
{
	struct timespec monotonic, wall;
	clock_gettime(CLOCK_MONOTONIC, &monotonic);
	clock_gettime(CLOCK_REALTIME, &wall);
	return (struct moment){ monotonic.tv_sec * PENSTOCK_SECOND + monotonic.tv_nsec,
		                wall.tv_sec * PENSTOCK_SECOND + wall.tv_nsec };
}

static bool is_between(int64_t time_ns, int64_t before_ns, int64_t after_ns)
{
	return time_ns >= before_ns - TOLERANCE_NS && time_ns <= after_ns + TOLERANCE_NS;
}

static void *read_for_a_while(__attribute__((unused)) void *argument)
{
	struct moment before = kernel_now();
	for (const int64_t until_ns = before.monotonic_ns + RUN_NS; before.monotonic_ns < until_ns;) {
		const struct moment now = clock_now(&shared_clock), after = kernel_now();
		strays += !is_between(now.monotonic_ns, before.monotonic_ns, after.monotonic_ns) ||
		          !is_between(now.unix_ns, before.unix_ns, after.unix_ns);
		before = after;
	}
	return NULL;
}

TEST(the_clock_stays_in_step_with_the_kernel_across_threads)
{
	ps_clock_init(&shared_clock, NULL);
	pthread_t other;
	assert_int_equal(pthread_create(&other, NULL, read_for_a_while, NULL), 0);
	read_for_a_while(NULL);
	pthread_join(other, NULL);
	assert_int_equal(strays, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_clock_stays_in_step_with_the_kernel_across_threads),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
