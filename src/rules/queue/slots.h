/* A list of slots in order of their due times, and the arithmetic of taking a cost from its front. The queue's lock
 * covers it. */
#pragma once

#include "rules/queue/queue.h"
#include "util/arithmetic.h"

/* `list` needs list_init. */
struct slot_list {
	struct link list;
	uint128 cost; /* of all its slots */
};

/* Both return NULL if there is none. */
static inline struct queue_slot *first_slot(const struct slot_list *slots)
{
	return LIST_FIRST(struct queue_slot, &slots->list, link);
}

static inline struct queue_slot *last_slot(const struct slot_list *slots)
{
	return LIST_LAST(struct queue_slot, &slots->list, link);
}

/* How long the rate takes for this cost, rounded down. */
int64_t ps_rate_duration(const struct queue_rate *rate, uint64_t cost);

/* How long after it is due a turn of this cost expires. */
int64_t ps_rate_turn_lifetime(const struct queue_rate *rate, uint64_t cost);

/* Takes over the slot, which is from malloc. */
void ps_slots_insert(struct slot_list *slots, struct queue_slot *slot);
void ps_slots_drop(struct slot_list *slots, struct queue_slot *slot);
void ps_slots_clear(struct slot_list *slots);

/* When the leading slots let `cost` go, and when that turn expires. The list must hold at least that cost. */
struct slot_turn {
	int64_t due_ns, expires_ns;
};

struct slot_turn ps_slots_turn(const struct slot_list *slots, const struct queue_rate *rate, uint64_t cost);

/* Remove that cost from the front of the list, as one slot that the caller then owns. */
struct queue_slot *ps_slots_take(struct slot_list *slots, const struct queue_rate *rate, uint64_t cost);

/* A bucket keeps its level when its rate changes, so the slots that were still to come move in proportion. */
void ps_slots_change_rate(struct slot_list *slots, const struct queue_rate *old, const struct queue_rate *rate);
