/* Counts of decisions. Each caller writes a row of its own without a lock, and any thread may add the rows up. A row
 * keeps its counts when it passes to another caller, so the sums never fall. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "penstock/rules.h"

#define VERDICT_COUNT (PENSTOCK_UNAVAILABLE + 1)
#define HISTOGRAM_BOUNDS 12

/* From 1 ms to a minute. */
extern const int64_t ps_histogram_bounds_ns[HISTOGRAM_BOUNDS];

struct histogram {
	_Atomic uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* up to each bound and above the one before; then the rest */
	_Atomic uint64_t sum_us;
};

struct histogram_sum {
	uint64_t counts[HISTOGRAM_BOUNDS + 1], count, sum_us;
};

struct counter_row {
	_Atomic uint64_t verdicts[VERDICT_COUNT];
	_Atomic uint64_t ended; /* jobs, which may change a key as they end */
	struct histogram waits; /* of the requests that had to wait */
	atomic_bool is_taken;
	struct counter_row *next;
};

struct verdict_counters {
	pthread_mutex_t mutex; /* over the list */
	struct counter_row *rows;
	atomic_size_t queued; /* requests that are in the rule's queues at present */
};

struct counter_totals {
	uint64_t verdicts[VERDICT_COUNT], ended;
	struct histogram_sum waits;
};

/* Both return NULL if memory ran out. */
struct verdict_counters *ps_counters_new(void);
struct counter_row *ps_counters_take_row(struct verdict_counters *counters);

void ps_counters_free(struct verdict_counters *counters);
struct counter_totals ps_counters_sum(struct verdict_counters *counters);

size_t ps_histogram_bucket(int64_t duration_ns);
/* For a histogram that has one writer. */
void ps_histogram_count(struct histogram *histogram, int64_t duration_ns);
void ps_histogram_add_up(struct histogram_sum *sum, const struct histogram *histogram);

static inline uint64_t histogram_microseconds(int64_t duration_ns)
{
	return (uint64_t)(duration_ns + 500) / 1000;
}

/* For a counter that has one writer. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
	                      memory_order_release);
}

static inline void count_verdict(struct counter_row *row, enum penstock_verdict verdict, int64_t wait_ns)
{
	counter_add(&row->verdicts[verdict], 1);
	if (wait_ns)
		ps_histogram_count(&row->waits, wait_ns);
}

/* NULL is fine. */
static inline void counters_return_row(struct counter_row *row)
{
	if (row)
		row->is_taken = false;
}
