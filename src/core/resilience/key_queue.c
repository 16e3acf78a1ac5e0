#include "core/resilience/key_queue.h"

#include <assert.h>

void ps_key_queue_insert(struct penstock_key_queue *queue, struct penstock_permit *permit)
{
	/* Calls with priority are few, so their place is searched for from the front. The rest join at the back. */
	struct penstock_permit *next = NULL;
	if (queue->last && queue->last->reserve > permit->reserve)
		for (next = queue->first; next->reserve <= permit->reserve;)
			next = next->next;
	permit->next = next;
	permit->previous = next ? next->previous : queue->last;
	*(permit->previous ? &permit->previous->next : &queue->first) = permit;
	*(next ? &next->previous : &queue->last) = permit;
	queue->waiting++;
}

void ps_key_queue_remove(struct penstock_key_queue *queue, struct penstock_permit *permit)
{
	assert(queue->waiting && permit->state == PENSTOCK_PERMIT_WAITING);
	*(permit->previous ? &permit->previous->next : &queue->first) = permit->next;
	*(permit->next ? &permit->next->previous : &queue->last) = permit->previous;
	queue->waiting--;
}
