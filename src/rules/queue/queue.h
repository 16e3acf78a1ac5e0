/* The requests of this process that wait for one rule's buckets, in a queue for each key.
 *
 * A request that a bucket (local, or in a store) admits with a delay has reserved a slot: a time at which it may go.
 * The queue pools its waiters' slots and gives them out in order of arrival, so the slot of a waiter that leaves passes
 * to those behind it. When a slot is due, the first waiter has its turn, and departs if the other rules admit it too.
 *
 * Invariants: no waiter departs without a slot that is due. A slot that is still unused when the next would be due
 * expires and is lost. The departures themselves keep to the bucket's limit, give or take QUEUE_JITTER_NS. So a stalled
 * thread causes no burst when it resumes.
 *
 * Any thread may call these functions; one mutex covers all of a rule's queues. Times are monotonic. */
#pragma once

#include "core/table/key.h"
#include "penstock/store.h"
#include "util/list.h"

/* An event loop is often this late. Without the allowance, most slots of a fast bucket would expire. */
#define QUEUE_JITTER_NS (10 * PENSTOCK_MILLISECOND)

struct queue_slot {
	struct link link;
	uint64_t cost;
	int64_t due_ns;

	/* Copied from the charge that reserved the slot, for refunding it. */
	bool can_be_refunded;
	struct penstock_mark mark;
	uint64_t store_data[6];
};

/* A bucket's rate, under one version of the rules. */
struct queue_rate {
	uint64_t count;
	int64_t period_ns;
	uint64_t burst; /* a token bucket's capacity; else 0 */
	/* The capacity above this queue's headroom, if requests with other headrooms share the bucket; else UINT64_MAX.
	 * Those are in other queues and do not see that a waiter left late. So a slot also expires once the bucket
	 * would have overflowed without its charge. */
	uint64_t overflows_at;
	bool is_leaky, is_variable;
	uint64_t generation;
	int64_t since_ns;
};

enum waiter_state {
	WAITER_OUTSIDE, /* it needs a slot, perhaps because its own has expired */
	WAITER_QUEUED,
	WAITER_HAS_TURN,
	WAITER_DEPARTED,
};

/* One request in one queue. Set all but the last five fields. It must not move while it is queued. */
struct waiter {
	struct key key;
	uint64_t cost;
	uint64_t most_queued; /* it may take a spare slot only if the queued cost, with its own, stays within this */
	int64_t arrived_ns;
	struct queue_rate rate;
	bool is_shared;

	/* Both run with the queue locked, and `wake` on any thread. `refund` returns whether the bucket took the slot
	 * back; a store cannot tell, so there it returns true. */
	void (*wake)(struct waiter *waiter, int64_t due_ns);
	bool (*refund)(struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns);

	struct link link;
	enum waiter_state state;
	int64_t due_ns, departed_ns, sent_out_ns;
};

struct queues;

/* Returns: NULL if memory is short. */
struct queues *ps_queues_new(void);
/* Only once it has no waiters. */
void ps_queues_free(struct queues *queues);

enum queue_status {
	QUEUE_IDLE,
	QUEUE_BUSY,      /* a request must join it, even if the bucket would let it pass at once */
	QUEUE_HAS_SPARE, /* the same, but the request need not reserve a slot */
};

enum queue_status ps_queue_peek(struct queues *queues, const struct waiter *waiter, int64_t now_ns);

/* slot: NULL to take a spare one. Returns: about when its turn comes; or -1 if none is spare, or memory is short. */
int64_t ps_queue_join(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot, int64_t now_ns);

/* Returns: its state. While it is queued, *due_ns is when to ask again even if it is not woken. */
enum waiter_state ps_queue_poll(struct queues *queues, struct waiter *waiter, int64_t now_ns, int64_t *due_ns);

/* Whether the turn that the waiter has will not have expired by until_ns. */
bool ps_queue_turn_lasts(const struct waiter *waiter, int64_t until_ns);

/* Try to use a turn, however long ago it was given. Returns: WAITER_DEPARTED, with *slot set to the slot that it used;
 * WAITER_QUEUED if another waiter departed too recently; or WAITER_OUTSIDE if no slot is due. */
enum waiter_state ps_queue_depart(struct queues *queues, struct waiter *waiter, int64_t now_ns,
                                  struct queue_slot *slot);

/* The waiter did not go ahead after all, and gets its turn back. */
void ps_queue_undo_departure(struct queues *queues, struct waiter *waiter, const struct queue_slot *slot,
                             int64_t now_ns);

/* passes_turn: if the waiter has a turn, the next one gets it at once. Otherwise the next one waits for its own
 * slot. */
void ps_queue_leave(struct queues *queues, struct waiter *waiter, bool passes_turn, int64_t now_ns);

/* Put `to` in the place of `from`. They have the same key and cost. Returns: the state of `to`. */
enum waiter_state ps_queue_transfer(struct queues *queues, struct waiter *from, struct waiter *to, int64_t now_ns);

/* Running totals of what the waiters will cost under other rules, each under a key of the caller's choice.
 * Returns: false, with nothing added, if the total would pass `most` or memory is short. */
bool ps_queues_add_pending(struct queues *queues, struct key key, uint64_t cost, uint64_t most);
void ps_queues_remove_pending(struct queues *queues, struct key key, uint64_t cost);
