/* Clocks, and percentiles of any number of latencies in fixed memory. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include <stdint.h>

int64_t wall_ns(void);
int64_t thread_cpu_ns(void);

#define LATENCY_STEP_BITS 7 /* 128 steps to each doubling, so a percentile is less than 1% too high */

/* A histogram of latencies. A zeroed one is empty. */
struct latencies {
	uint64_t count;
	int64_t longest_ns;
	uint64_t steps[64 << LATENCY_STEP_BITS];
};

void latencies_add(struct latencies *latencies, int64_t duration_ns);

/* Returns: the latency at the given percentile, such as 99.9, or 0 if none has been recorded. */
int64_t latencies_percentile(const struct latencies *latencies, double percent);

#endif
