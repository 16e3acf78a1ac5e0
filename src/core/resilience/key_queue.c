#include "core/resilience/key_queue.h"

void ps_lane_enqueue(struct penstock_lane *lane, struct penstock_permit *permit)
{
	/* Priority is for the few, so those with it are found from the front, and the rest join at the back. */
	struct penstock_permit *next = NULL;
	if (lane->last && lane->last->reserve > permit->reserve)
		for (next = lane->first; next->reserve <= permit->reserve;)
			next = next->next;
	permit->next = next;
	permit->previous = next ? next->previous : lane->last;
	*(permit->previous ? &permit->previous->next : &lane->first) = permit;
	*(next ? &next->previous : &lane->last) = permit;
	lane->waiting++;
}

void ps_lane_dequeue(struct penstock_lane *lane, struct penstock_permit *permit)
{
	*(permit->previous ? &permit->previous->next : &lane->first) = permit->next;
	*(permit->next ? &permit->next->previous : &lane->last) = permit->previous;
	lane->waiting--;
}
