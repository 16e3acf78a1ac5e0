/* A gate's lock-free fast path. A gate with a fixed limit only counts its calls that have no key, with no lock and no
 * clock. When the first such call has to wait, the count moves to the queue of GLOBAL_KEY for good. A permit that is
 * held but belongs to no queue was granted by this counter. */
#pragma once

#include "core/resilience/gate.h"

#define COUNTER_MOVED UINT64_MAX

enum counter_answer {
	COUNTER_TAKEN,
	COUNTER_FULL,
	COUNTER_GONE
};

static inline enum counter_answer counter_take(struct penstock_gate *gate, uint32_t most)
{
	uint64_t count = atomic_load_explicit(&gate->counted, memory_order_relaxed);
	while (count < most)
		if (atomic_compare_exchange_weak(&gate->counted, &count, count + 1))
			return COUNTER_TAKEN;
	return count == COUNTER_MOVED ? COUNTER_GONE : COUNTER_FULL;
}

/* Returns: false if the count has moved. */
static inline bool counter_release(struct penstock_gate *gate)
{
	uint64_t count = atomic_load_explicit(&gate->counted, memory_order_relaxed);
	while (count != COUNTER_MOVED)
		if (atomic_compare_exchange_weak(&gate->counted, &count, count - 1))
			return true;
	return false;
}

static inline uint64_t counter_in_flight(const struct penstock_gate *gate)
{
	const uint64_t count = gate->counted;
	return count == COUNTER_MOVED ? 0 : count;
}

/* Moves the count to the queue of GLOBAL_KEY, unless that has been done.
 * Returns: that queue, which lasts while a permit is held, or NULL if out of memory. It cannot fail for the holder of a
 *          permit whose count has already moved. */
static inline struct penstock_key_queue *counter_move(struct penstock_gate *gate)
{
	pthread_mutex_lock(&gate->mutex);
	struct penstock_key_queue *queue = ps_key_map_find_or_add(&gate->queues, GLOBAL_KEY);
	if (queue && gate->counted != COUNTER_MOVED) {
		const uint64_t count = atomic_exchange(&gate->counted, COUNTER_MOVED);
		queue->in_flight += (uint32_t)count;
		gate->in_flight += count;
	}
	pthread_mutex_unlock(&gate->mutex);
	return queue;
}
