#include "http/upstream/stats.h"

#include <stdlib.h>
#include <string.h>

static struct upstream_stats *all_stats;

struct upstream_stats *upstream_stats_acquire(const char *url)
{
	struct upstream_stats **place = &all_stats;
	while (*place && strcmp((*place)->url, url) != 0)
		place = &(*place)->next;
	const size_t size = strlen(url) + 1;
	if (!*place && (*place = calloc(1, sizeof(**place) + size)))
		memcpy((*place)->url, url, size);
	if (*place)
		(*place)->references++;
	return *place;
}

void upstream_stats_release(struct upstream_stats *stats)
{
	if (!stats || --stats->references)
		return;
	struct upstream_stats **place = &all_stats;
	while (*place != stats)
		place = &(*place)->next;
	*place = stats->next;
	free(stats);
}

const struct upstream_stats *upstream_stats_first(void)
{
	return all_stats;
}

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void upstream_stats_count_response(struct upstream_stats *stats, unsigned status, int64_t latency_ns)
{
	add(&stats->results[status < 500 ? UPSTREAM_ANSWERED : UPSTREAM_SERVER_ERROR], 1);
	add(&stats->latency.counts[ps_histogram_bucket(latency_ns)], 1);
	add(&stats->latency.sum_us, histogram_microseconds(latency_ns));
	if (stats->is_down)
		stats->is_down = false;
}

void upstream_stats_count_failure(struct upstream_stats *stats, enum upstream_result result)
{
	add(&stats->results[result], 1);
	stats->is_down = true;
}
