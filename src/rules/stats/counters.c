#include "rules/stats/counters.h"

#include <assert.h>
#include <stdlib.h>

#define MS PENSTOCK_MILLISECOND
#define ROW_ALIGNMENT 64 /* a cache line, so that no two threads write to one */

const int64_t ps_histogram_bounds_ns[HISTOGRAM_BOUNDS] = { 1 * MS,    5 * MS,    10 * MS,    25 * MS,
	                                                   50 * MS,   100 * MS,  250 * MS,   500 * MS,
	                                                   1000 * MS, 2500 * MS, 10000 * MS, 60000 * MS };

struct verdict_counters *ps_counters_new(void)
{
	struct verdict_counters *counters = malloc(sizeof(*counters));
	if (counters)
		*counters = (struct verdict_counters){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	return counters;
}

void ps_counters_free(struct verdict_counters *counters)
{
	for (struct counter_row *row = counters->rows, *next; row; row = next) {
		assert(!row->is_taken);
		next = row->next;
		free(row);
	}
	pthread_mutex_destroy(&counters->mutex);
	free(counters);
}

struct counter_row *ps_counters_take_row(struct verdict_counters *counters)
{
	pthread_mutex_lock(&counters->mutex);
	struct counter_row *row = counters->rows;
	while (row && row->is_taken)
		row = row->next;
	if (!row && (row = aligned_alloc(ROW_ALIGNMENT, (sizeof(*row) / ROW_ALIGNMENT + 1) * ROW_ALIGNMENT))) {
		*row = (struct counter_row){ .next = counters->rows };
		counters->rows = row;
	}
	if (row)
		row->is_taken = true;
	pthread_mutex_unlock(&counters->mutex);
	return row;
}

struct counter_totals ps_counters_sum(struct verdict_counters *counters)
{
	struct counter_totals sum = { 0 };
	pthread_mutex_lock(&counters->mutex);
	for (const struct counter_row *row = counters->rows; row; row = row->next) {
		/* Read the waits first, so that the totals never show more waits than admissions. */
		ps_histogram_add_up(&sum.waits, &row->waits);
		for (size_t verdict = 0; verdict < VERDICT_COUNT; verdict++)
			sum.verdicts[verdict] += row->verdicts[verdict];
		sum.ended += row->ended;
	}
	pthread_mutex_unlock(&counters->mutex);
	return sum;
}

size_t ps_histogram_bucket(int64_t duration_ns)
{
	size_t bucket = 0;
	while (bucket < HISTOGRAM_BOUNDS && duration_ns > ps_histogram_bounds_ns[bucket])
		bucket++;
	return bucket;
}

void ps_histogram_count(struct histogram *histogram, int64_t duration_ns)
{
	counter_add(&histogram->counts[ps_histogram_bucket(duration_ns)], 1);
	counter_add(&histogram->sum_us, histogram_microseconds(duration_ns));
}

void ps_histogram_add_up(struct histogram_sum *sum, const struct histogram *histogram)
{
	for (size_t bucket = 0; bucket <= HISTOGRAM_BOUNDS; bucket++) {
		const uint64_t count = histogram->counts[bucket];
		sum->counts[bucket] += count;
		sum->count += count;
	}
	sum->sum_us += histogram->sum_us;
}
