/* A heap of deadlines: the earliest comes first, and ties keep the order in which they were added. It is a pairing heap
 * whose nodes lie inside the items, so adding cannot fail. A zeroed heap is empty, and a zeroed node is in no heap. */
#pragma once

#include <stdint.h>

#include "util/macros.h"

struct heap_node {
	int64_t due_ns;
	uint64_t sequence;                 /* from 1 while it is in a heap */
	struct heap_node *child, *sibling; /* all due later than this one */
	struct heap_node *previous;        /* a sibling, or the parent of a first child */
};

struct heap {
	struct heap_node *first;
	uint64_t sequence;
};

/* An item that is in the heap already is moved. */
void ps_heap_set(struct heap *heap, struct heap_node *item, int64_t due_ns);

/* Does nothing to an item that is in no heap. */
void ps_heap_remove(struct heap *heap, struct heap_node *item);

/* Returns: INT64_MAX if it is empty. */
static inline int64_t heap_next_ns(const struct heap *heap)
{
	return heap->first ? heap->first->due_ns : INT64_MAX;
}

/* Remove and return the first item, if it is due by now_ns. */
static inline struct heap_node *heap_pop_due(struct heap *heap, int64_t now_ns)
{
	struct heap_node *first = heap->first;
	if (!first || first->due_ns > now_ns)
		return NULL;
	ps_heap_remove(heap, first);
	return first;
}
