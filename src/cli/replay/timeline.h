/* Requests counted over time, in a fixed number of bins that widen as the traffic goes on. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define TIMELINE_BINS 240

struct timeline {
	int64_t start_ns; /* a multiple of bin_ns */
	int64_t bin_ns;
	size_t bins_used;
	size_t series_count;
	uint64_t (*series)[TIMELINE_BINS];
};

void timeline_init(struct timeline *timeline, size_t series_count);
void timeline_destroy(struct timeline *timeline);

/* No time may be earlier than the first one. */
void timeline_count(struct timeline *timeline, size_t series, int64_t time_ns);
