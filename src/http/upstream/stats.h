/* How each upstream has answered since the server started. Any thread may count and read. */
#pragma once

#include "rules/stats/counters.h"

enum upstream_result {
	UPSTREAM_ANSWERED,     /* with a status below 500 */
	UPSTREAM_SERVER_ERROR, /* with one from 500 */
	UPSTREAM_BROKEN,       /* no response, or not a valid one */
	UPSTREAM_TIMED_OUT,
	UPSTREAM_UNREACHABLE,
	UPSTREAM_RESULTS,
};

struct upstream_stats {
	struct upstream_stats *next;
	size_t references; /* a reference count */
	_Atomic uint64_t results[UPSTREAM_RESULTS];
	struct histogram latency; /* until the head of the response */
	atomic_bool is_down;      /* the latest request got no response */
	char url[];
};

/* These three are for the main thread. A URL keeps its counts for as long as any configuration in use names it.
 * upstream_stats_acquire() returns NULL if memory is short; upstream_stats_release() takes NULL. */
struct upstream_stats *upstream_stats_acquire(const char *url);
void upstream_stats_release(struct upstream_stats *stats);
/* Follow `next` for the others. */
const struct upstream_stats *upstream_stats_first(void);

void upstream_stats_count_response(struct upstream_stats *stats, unsigned status, int64_t latency_ns);
void upstream_stats_count_failure(struct upstream_stats *stats, enum upstream_result result);
