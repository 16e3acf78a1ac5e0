/* The requests of this process that wait for one rule's buckets, in a queue for each key.
 *
 * The bucket, here or in a store, says when each request may go: that is a slot. The queue pools the slots of its
 * waiters and gives them out in order of arrival, so the slot of one that leaves goes to those behind. When a slot is
 * due its waiter has its turn, and uses it if the other rules agree.
 *
 * Invariants: no waiter goes without a slot that is due; a slot lapses once the next would be due, and is then lost;
 * and the departures themselves keep to the bucket's limit, but for QUEUE_JITTER_NS. So a stall causes no burst.
 *
 * Any thread may call these. Times are monotonic. */
#pragma once

#include "core/table/key.h"
#include "penstock/store.h"
#include "util/chain.h"

/* An event loop is often this late, and at a high rate that would lose most slots. */
#define QUEUE_JITTER_NS (10 * PENSTOCK_MILLISECOND)

struct queue_slot {
	struct chain chain;
	uint64_t cost;
	int64_t due_ns;

	/* Of the charge that reserved it. */
	bool can_be_refunded;
	struct penstock_mark mark;
	uint64_t notes[6];
};

/* A bucket's rate, under one version of the rules. */
struct queue_rate {
	uint64_t count;
	int64_t period_ns;
	uint64_t burst; /* a token bucket's capacity; else 0 */
	bool is_leaky, climbs;
	uint64_t generation;
	int64_t since_ns;
};

enum waiter_state {
	WAITER_OUTSIDE, /* it needs a slot, perhaps since its own has lapsed */
	WAITER_QUEUED,
	WAITER_HAS_TURN,
	WAITER_HAS_GONE,
};

/* It must not move while it is queued. Set all but the last four fields. */
struct waiter {
	struct key key;
	uint64_t cost;
	uint64_t most_queued; /* the cost in the queue, with its own, at which it may still take a spare slot */
	int64_t arrived_ns;
	struct queue_rate rate;
	bool is_shared;

	/* These two run with the queue locked, the first on any thread. A shared bucket cannot say whether it took a
	 * slot back, and is believed. */
	void (*wake)(struct waiter *waiter, int64_t due_ns);
	bool (*give_back)(struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns);

	struct chain chain;
	enum waiter_state state;
	int64_t due_ns, gone_ns;
};

struct queues;

/* Returns: NULL if memory is short. */
struct queues *ps_queues_new(void);
/* Once it has no waiters. */
void ps_queues_free(struct queues *queues);

enum queue_status {
	QUEUE_IDLE,
	QUEUE_BUSY,      /* a request must join it, even if the bucket would let it pass at once */
	QUEUE_HAS_SPARE, /* and it needs no slot of its own */
};

enum queue_status ps_queue_peek(struct queues *queues, const struct waiter *waiter, int64_t now_ns);

/* slot: NULL to take a spare one. Returns: about when its turn comes; or -1 if none is spare, or memory is short. */
int64_t ps_queue_join(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns);

/* Returns: its state. While it is queued, *due_ns is when to ask again even if it is not woken. */
enum waiter_state ps_queue_poll(struct queues *queues, struct waiter *waiter, int64_t now_ns, int64_t *due_ns);

/* Whether a turn that it has now will still be good then. */
bool ps_queue_turn_lasts(const struct waiter *waiter, int64_t until_ns);

/* For a waiter that has had its turn, however long ago. Returns: WAITER_HAS_GONE, with *slot the one that it used;
 * WAITER_QUEUED if another has left too lately; or WAITER_OUTSIDE if no slot is due. */
enum waiter_state ps_queue_go(struct queues *queues, struct waiter *waiter, int64_t now_ns, struct queue_slot *slot);

/* It has not gone after all, and has its turn again. */
void ps_queue_come_back(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns);

/* passes_turn: a turn that it has goes to the next waiter at once. Else that one waits for its own. */
void ps_queue_leave(struct queues *queues, struct waiter *waiter, bool passes_turn, int64_t now_ns);

/* Let `to`, which has the same key and cost, stand where `from` stands. Returns: its state. */
enum waiter_state ps_queue_transfer(struct queues *queues, struct waiter *from, struct waiter *to, int64_t now_ns);

/* Sums of what waiters will cost under other rules, each under a key of the caller's choice.
 * Returns: false, with nothing added, if the sum would pass `most` or memory is short. */
bool ps_queues_add_pending(struct queues *queues, struct key key, uint64_t cost, uint64_t most);
void ps_queues_remove_pending(struct queues *queues, struct key key, uint64_t cost);
