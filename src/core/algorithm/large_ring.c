#include "core/algorithm/large_ring.h"

#include <stdlib.h>

#include "core/algorithm/sliding_window.h"

#define MALLOC_OVERHEAD_BYTES 16

static size_t ring_bytes(uint32_t size)
{
	return size ? size * sizeof(struct window_record) + MALLOC_OVERHEAD_BYTES : 0;
}

void ps_ring_memory_set_budget(struct ring_memory *memory, struct budget *budget)
{
	pthread_mutex_lock(&memory->mutex);
	if (memory->bytes) {
		memory->budget->taken_bytes -= memory->bytes;
		budget->taken_bytes += memory->bytes;
	}
	memory->budget = budget;
	pthread_mutex_unlock(&memory->mutex);
}

static bool take_bytes(struct ring_memory *memory, size_t bytes, bool may_exceed)
{
	pthread_mutex_lock(&memory->mutex);
	struct budget *budget = memory->budget;
	const bool fits = atomic_fetch_add(&budget->taken_bytes, bytes) + bytes <= budget->total_bytes || may_exceed;
	if (fits)
		memory->bytes += bytes;
	else
		budget->taken_bytes -= bytes;
	pthread_mutex_unlock(&memory->mutex);
	return fits;
}

static void return_bytes(struct ring_memory *memory, size_t bytes)
{
	pthread_mutex_lock(&memory->mutex);
	memory->budget->taken_bytes -= bytes;
	memory->bytes -= bytes;
	pthread_mutex_unlock(&memory->mutex);
}

static bool enlarge(const struct limit *limit, struct sliding_window *window, uint32_t size, bool may_exceed)
{
	const size_t more_bytes = ring_bytes(size) - ring_bytes(window->large_size);
	if (!limit->rings || size > UINT16_MAX || !take_bytes(limit->rings, more_bytes, may_exceed))
		return false;
	struct window_record *records = reallocarray(NULL, size, sizeof(*records));
	if (!records) {
		return_bytes(limit->rings, more_bytes);
		return false;
	}
	for (uint32_t age = 0; age < window->length; age++)
		records[age] = *sliding_record(limit, window, age);
	if (window->large_size)
		free(large_ring_of(window)->records);
	large_ring_of(window)->records = records;
	window->large_size = (uint16_t)size;
	window->oldest = 0;
	return true;
}

/* Merges the two records that together cover the shortest span. */
static void merge_closest(const struct limit *limit, struct sliding_window *window)
{
	uint32_t older = 0;
	int64_t shortest_ns = INT64_MAX, before_ns = window->at_ns - limit->period_ns;
	for (uint32_t age = 0; age + 1 < window->length; before_ns = sliding_record(limit, window, age++)->latest_ns) {
		const int64_t span_ns = sliding_record(limit, window, age + 1)->latest_ns - before_ns;
		if (span_ns < shortest_ns) {
			shortest_ns = span_ns;
			older = age;
		}
	}
	sliding_record(limit, window, older + 1)->amount += sliding_record(limit, window, older)->amount;
	sliding_remove_record(limit, window, older);
}

bool ps_ring_make_room(const struct limit *limit, struct sliding_window *window)
{
	if (enlarge(limit, window, (uint32_t)least(3 * (uint64_t)window->length, sliding_records_max(limit, window)),
	            false))
		return true;
	if (window->length < 2)
		return false;
	merge_closest(limit, window);
	return true;
}

bool ps_ring_reserve(const struct limit *limit, struct sliding_window *window, uint32_t records)
{
	assert(!window->length);
	return records <= sliding_ring_size(limit, window) || enlarge(limit, window, records, true);
}

void ps_ring_free(const struct limit *limit, struct sliding_window *window)
{
	if (!window->large_size)
		return;
	free(large_ring_of(window)->records);
	return_bytes(limit->rings, ring_bytes(window->large_size));
	*window = (struct sliding_window){ .at_ns = window->at_ns };
}
