#include "rules/queue/slots.h"

#include <stdlib.h>

#include "core/algorithm/limit.h"

int64_t ps_rate_span(const struct queue_rate *rate, uint64_t cost)
{
	return (int64_t)wide_least((uint128)cost * (uint64_t)rate->period_ns / rate->count, (uint64_t)DRAIN_MAX_NS);
}

void ps_slots_insert(struct slot_list *slots, struct queue_slot *slot)
{
	/* Nearly all are new and belong at the end, or were handed back and belong at the start. */
	struct chain *next = slots->list.first;
	if (next && slot_of(next)->due_ns <= slot->due_ns) {
		next = NULL;
		for (struct chain *item = slots->list.last; slot_of(item)->due_ns > slot->due_ns; item = item->previous)
			next = item;
	}
	chain_insert(&slots->list, &slot->chain, next);
	slots->cost += slot->cost;
}

void ps_slots_drop(struct slot_list *slots, struct queue_slot *slot)
{
	chain_remove(&slots->list, &slot->chain);
	slots->cost -= slot->cost;
	free(slot);
}

void ps_slots_clear(struct slot_list *slots)
{
	for (struct chain *item; (item = chain_shift(&slots->list));)
		free(slot_of(item));
	slots->cost = 0;
}

/* Returns: the slot in which the cost ends. *surplus is what that has beyond it. */
static struct queue_slot *last_for(const struct slot_list *slots, uint64_t cost, uint64_t *surplus)
{
	struct queue_slot *slot = slot_of(slots->list.first);
	for (; slot->cost < cost; slot = slot_of(slot->chain.next))
		cost -= slot->cost;
	*surplus = slot->cost - cost;
	return slot;
}

/* A leaky bucket lets a cost go as it starts to drain, and a token bucket once it has. A rate that climbs is not known
 * between two slots, so there the later one counts. */
static int64_t slot_time(const struct slot_list *slots, const struct queue_rate *rate, const struct queue_slot *last)
{
	return rate->is_leaky && !rate->climbs ? slot_of(slots->list.first)->due_ns : last->due_ns;
}

struct slot_turn ps_slots_turn(const struct slot_list *slots, const struct queue_rate *rate, uint64_t cost)
{
	uint64_t surplus;
	const int64_t due_ns = slot_time(slots, rate, last_for(slots, cost, &surplus));
	return (struct slot_turn){ due_ns - (rate->is_leaky || rate->climbs ? 0 : ps_rate_span(rate, surplus)),
		                   due_ns + ps_rate_span(rate, cost) + QUEUE_JITTER_NS };
}

struct queue_slot *ps_slots_take(struct slot_list *slots, const struct queue_rate *rate, uint64_t cost)
{
	uint64_t surplus;
	struct queue_slot *last = last_for(slots, cost, &surplus);
	const int64_t due_ns = slot_time(slots, rate, last);
	const bool is_whole = &last->chain == slots->list.first && !surplus;
	for (struct queue_slot *first; (first = slot_of(chain_shift(&slots->list)));) {
		slots->cost -= first->cost;
		if (first == last)
			break;
		free(first);
	}
	struct queue_slot *rest = surplus && !rate->climbs ? malloc(sizeof(*rest)) : NULL;
	if (rest) {
		*rest = *last;
		rest->cost = surplus;
		rest->due_ns += rate->is_leaky ? ps_rate_span(rate, last->cost - surplus) : 0;
		ps_slots_insert(slots, rest);
	}
	last->cost = cost;
	last->due_ns = due_ns;
	last->can_be_refunded &= is_whole;
	return last;
}

void ps_slots_change_rate(struct slot_list *slots, const struct queue_rate *old, const struct queue_rate *rate)
{
	const long double stretch =
	        (long double)old->count * rate->period_ns / ((long double)rate->count * old->period_ns);
	for (struct queue_slot *slot = slot_of(slots->list.first); slot && stretch != 1;
	     slot = slot_of(slot->chain.next)) {
		const long double ahead_ns = (long double)later(slot->due_ns - rate->since_ns, 0) * stretch;
		if (ahead_ns > 0)
			slot->due_ns =
			        rate->since_ns + (ahead_ns < DRAIN_MAX_NS ? (int64_t)(ahead_ns + 0.5L) : DRAIN_MAX_NS);
		slot->can_be_refunded = false;
	}
}
