/* A sliding window with the default slots keeps only a few records in its key's slot, since most keys never have more.
 * A key that does gets a larger ring from the heap, which is counted against a budget. */
#pragma once

#include <pthread.h>

#include "core/algorithm/limit.h"
#include "core/table/budget.h"

#define SMALL_RING_SIZE (DEFAULT_SLOTS + 1)

struct sliding_window;

/* What one limiter's large rings take. Its mutex is taken last, after any other lock. */
struct ring_memory {
	pthread_mutex_t mutex;
	struct budget *budget;
	atomic_size_t bytes; /* may be read without the mutex */
};

/* Moves what the rings have taken to another budget, which may be NULL once they are all freed. */
void ps_ring_memory_set_budget(struct ring_memory *memory, struct budget *budget);

/* Makes room for one more record in a full ring. If memory is short it merges two records, which errs towards refusing.
 * Returns: false if it could do neither. */
bool ps_ring_make_room(const struct limit *limit, struct sliding_window *window);

/* Gives an empty window room for this many records, even if the budget is used up. Returns: whether it has. */
bool ps_ring_reserve(const struct limit *limit, struct sliding_window *window, uint32_t records);

/* If the window has a large ring, frees it and empties the window. */
void ps_ring_free(const struct limit *limit, struct sliding_window *window);
