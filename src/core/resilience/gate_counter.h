/* Until a call without a key has to wait, a fixed gate only counts such calls, with no lock and no clock. The first
 * waiter moves the count to their lane for good. A permit that is held and has no lane is one of those counted. */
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

/* Move the count, unless that has been done. Returns: its lane, which lasts while a permit is held; NULL for want of
 * memory, which cannot happen to the holder of a permit that has been moved. */
static inline struct penstock_lane *counter_move(struct penstock_gate *gate)
{
	pthread_mutex_lock(&gate->mutex);
	struct penstock_lane *lane = ps_key_map_find_or_add(&gate->lanes, GLOBAL_KEY);
	if (lane && gate->counted != COUNTER_MOVED) {
		const uint64_t count = atomic_exchange(&gate->counted, COUNTER_MOVED);
		lane->in_flight += (uint32_t)count;
		gate->in_flight += count;
	}
	pthread_mutex_unlock(&gate->mutex);
	return lane;
}
