#include "rules/queue/slots.h"

#include <stdlib.h>

#include "core/algorithm/limit.h"

int64_t ps_rate_duration(const struct queue_rate *rate, uint64_t cost)
{
	return (int64_t)wide_least((uint128)cost * (uint64_t)rate->period_ns / rate->count, (uint64_t)DRAIN_MAX_NS);
}

int64_t ps_rate_turn_lifetime(const struct queue_rate *rate, uint64_t cost)
{
	return ps_rate_duration(rate, least(cost, excess(rate->overflows_at, cost))) + QUEUE_JITTER_NS;
}

void ps_slots_insert(struct slot_list *slots, struct queue_slot *slot)
{
	/* Nearly all are new and belong at the end, or were handed back and belong at the start. */
	struct link *next = slots->list.next;
	if (next != &slots->list && first_slot(slots)->due_ns <= slot->due_ns) {
		next = &slots->list;
		while (CONTAINER_OF(next->previous, struct queue_slot, link)->due_ns > slot->due_ns)
			next = next->previous;
	}
	list_append(next, &slot->link);
	slots->cost += slot->cost;
}

void ps_slots_drop(struct slot_list *slots, struct queue_slot *slot)
{
	assert(slots->cost >= slot->cost);
	link_remove(&slot->link);
	slots->cost -= slot->cost;
	free(slot);
}

void ps_slots_clear(struct slot_list *slots)
{
	for (struct queue_slot *slot; (slot = LIST_POP(struct queue_slot, &slots->list, link));)
		free(slot);
	slots->cost = 0;
}

/* Returns: the last of the leading slots that together cover `cost`. *surplus is how much of it is left over. */
static struct queue_slot *last_for(const struct slot_list *slots, uint64_t cost, uint64_t *surplus)
{
	struct queue_slot *slot = first_slot(slots);
	assert(slot && cost <= slots->cost);
	for (; slot->cost < cost; slot = CONTAINER_OF(slot->link.next, struct queue_slot, link))
		cost -= slot->cost;
	*surplus = slot->cost - cost;
	return slot;
}

/* A leaky bucket lets a request go when its cost starts to drain, and a token bucket when it has drained. Under a
 * warm-up or a ramp the rate between two slots is unknown, so the later slot counts. */
static int64_t slot_time(const struct slot_list *slots, const struct queue_rate *rate, const struct queue_slot *last)
{
	return rate->is_leaky && !rate->is_variable ? first_slot(slots)->due_ns : last->due_ns;
}

struct slot_turn ps_slots_turn(const struct slot_list *slots, const struct queue_rate *rate, uint64_t cost)
{
	uint64_t surplus;
	const int64_t due_ns = slot_time(slots, rate, last_for(slots, cost, &surplus));
	return (struct slot_turn){ due_ns - (rate->is_leaky || rate->is_variable ? 0 : ps_rate_duration(rate, surplus)),
		                   due_ns + ps_rate_turn_lifetime(rate, cost) };
}

struct queue_slot *ps_slots_take(struct slot_list *slots, const struct queue_rate *rate, uint64_t cost)
{
	uint64_t surplus;
	struct queue_slot *last = last_for(slots, cost, &surplus);
	const int64_t due_ns = slot_time(slots, rate, last);
	const bool is_whole = &last->link == slots->list.next && !surplus;
	for (struct queue_slot *first; (first = LIST_POP(struct queue_slot, &slots->list, link));) {
		slots->cost -= first->cost;
		if (first == last)
			break;
		free(first);
	}
	struct queue_slot *rest = surplus && !rate->is_variable ? malloc(sizeof(*rest)) : NULL;
	if (rest) {
		*rest = *last;
		rest->cost = surplus;
		rest->due_ns += rate->is_leaky ? ps_rate_duration(rate, last->cost - surplus) : 0;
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
	if (stretch == 1)
		return;
	LIST_FOR_EACH (struct queue_slot, slot, &slots->list, link) {
		const long double ahead_ns = (long double)later(slot->due_ns - rate->since_ns, 0) * stretch;
		if (ahead_ns > 0)
			slot->due_ns =
			        rate->since_ns + (ahead_ns < DRAIN_MAX_NS ? (int64_t)(ahead_ns + 0.5L) : DRAIN_MAX_NS);
		slot->can_be_refunded = false;
	}
}
