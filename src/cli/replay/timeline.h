/* Offered and admitted requests, counted over time in a fixed number of bins that widen as the traffic goes on. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TIMELINE_BINS 240
#define TIMELINE_PLOTS_MAX 101

struct plot {
	uint64_t offered[TIMELINE_BINS], admitted[TIMELINE_BINS];
};

/* To make an empty one, set bin_ns to a millisecond and zero the rest. */
struct timeline {
	int64_t start_ns; /* a multiple of bin_ns */
	int64_t bin_ns;
	size_t bins_used, plots_used;
	struct plot plots[TIMELINE_PLOTS_MAX];
};

/* Counts a request that was offered at time_ns and, if admitted, went ahead after wait_ns. No time may be earlier than
 * the first one. */
void timeline_count(struct timeline *timeline, size_t plot, int64_t time_ns, bool admitted, int64_t wait_ns);
