/* Slots by when they are due, with the arithmetic of taking a cost from them. The queue's lock covers them. */
#pragma once

#include "rules/queue/queue.h"
#include "util/arithmetic.h"

/* Zeroed, it is empty. */
struct slot_list {
	struct chain_list list;
	uint128 cost;
};

static inline struct queue_slot *slot_of(struct chain *item)
{
	return item ? CONTAINER_OF(item, struct queue_slot, chain) : NULL;
}

/* How long the rate takes for this cost, rounded down. */
int64_t ps_rate_span(const struct queue_rate *rate, uint64_t cost);

/* Takes over the slot, which is from malloc. */
void ps_slots_insert(struct slot_list *slots, struct queue_slot *slot);
void ps_slots_drop(struct slot_list *slots, struct queue_slot *slot);
void ps_slots_clear(struct slot_list *slots);

/* When the first slots, which must hold the cost, let it go; and until when. */
struct slot_turn {
	int64_t due_ns, lapses_ns;
};

struct slot_turn ps_slots_turn(const struct slot_list *slots, const struct queue_rate *rate, uint64_t cost);

/* Make one slot of that turn, which is then the caller's. */
struct queue_slot *ps_slots_take(struct slot_list *slots, const struct queue_rate *rate, uint64_t cost);

/* A bucket keeps its level when its rate changes, so what lay ahead then comes sooner or later in proportion. */
void ps_slots_change_rate(struct slot_list *slots, const struct queue_rate *old, const struct queue_rate *rate);
