#include "support/timing.h"

#include <time.h>

static int64_t read_clock(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

int64_t wall_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t thread_cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

static int64_t step_of(int64_t duration_ns)
{
	const int shift = 63 - LATENCY_STEP_BITS - __builtin_clzll((uint64_t)duration_ns | 1 << LATENCY_STEP_BITS);
	return ((int64_t)shift << LATENCY_STEP_BITS) + (duration_ns >> shift);
}

static int64_t start_of(int64_t step)
{
	const int64_t shift = (step >> LATENCY_STEP_BITS) - 1;
	return shift <= 0 ? step : (step - (shift << LATENCY_STEP_BITS)) << shift;
}

void latencies_add(struct latencies *latencies, int64_t duration_ns)
{
	latencies->count++;
	latencies->steps[step_of(duration_ns > 0 ? duration_ns : 0)]++;
	if (duration_ns > latencies->longest_ns)
		latencies->longest_ns = duration_ns;
}

int64_t latencies_percentile(const struct latencies *latencies, double percent)
{
	const int64_t last_step = step_of(latencies->longest_ns);
	uint64_t seen = 0;
	for (int64_t step = 0; step < last_step; step++) {
		seen += latencies->steps[step];
		if ((double)seen >= (double)latencies->count * percent / 100)
			return start_of(step + 1) - 1;
	}
	return latencies->longest_ns;
}
