/* libpenstock: one limit, for one key or for millions. Times are nanoseconds.
 *
 * Threads: any number may share a limiter and its limit stays exact, but none may overlap penstock_limiter_free().
 * Keys:    any bytes, of any length; they are hashed and not retained. With a length of 0, `key` may be NULL.
 * Costs:   in the limit's units. A refusal charges nothing, and is a verdict, not an error.
 * Guests:  no call prints, exits, starts a thread or touches signals. Only _new and _set_limit allocate from the heap.
 * Fork:    the child gets a copy of each limiter, which it may use if no other thread was in a call on it. */
#ifndef PENSTOCK_H
#define PENSTOCK_H

#include "penstock/limit.h"
#include "penstock/version.h"

#ifdef __cplusplus
extern "C" {
#endif

struct penstock_limiter;

/* Zero picks the default for each field. */
struct penstock_options {
	size_t memory_bytes; /* the most that keys may take; memory grows with the live keys. Default: 256 MiB */
	/* When no key can be forgotten, forget a live one, which forgives what it has used. Default: a new key is
	 * PENSTOCK_UNAVAILABLE. */
	bool evict_when_full;
	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* options may be NULL.
 * Returns: 0; -EINVAL, which penstock_limit_problem() explains; -ENOSPC if memory_bytes is too little for a few keys;
 *          -ENOMEM. */
int penstock_limiter_new(const struct penstock_limit *limit, const struct penstock_options *options,
                         struct penstock_limiter **limiter);
void penstock_limiter_free(struct penstock_limiter *limiter);

/* Charge cost to key if the limit allows it. If the decision has a wait, the caller holds the request for that long.
 * Blocking: may wait briefly for a lock; never waits for quota or does I/O. */
struct penstock_decision penstock_take(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                       uint64_t cost);

/* The same for an integer. To every other call, this key is `&id, sizeof id`. */
struct penstock_decision penstock_take_id(struct penstock_limiter *limiter, uint64_t id, uint64_t cost);

/* The same at a given time: that of penstock_now(), or of a clock of your own if every call on the limiter uses it.
 * Give times in order. One that is earlier than the key's last charge counts as that later time. So, for a new key,
 * does one that is earlier than the expiry of a key that has been forgotten. */
struct penstock_decision penstock_take_at(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t now_ns);

/* The limiter's time: Unix time for a fixed window, monotonic time for the others. */
int64_t penstock_now(struct penstock_limiter *limiter);

struct penstock_item {
	const void *key;
	size_t key_length;
	uint64_t cost;
};

/* Decide `count` separate requests, in order and at one instant. On a large table this is several times as fast as
 * deciding them one by one, because their memory is fetched together. */
void penstock_take_batch(struct penstock_limiter *limiter, const struct penstock_item *items, size_t count,
                         struct penstock_decision *decisions);

/* What penstock_take() would answer, with nothing charged: `remaining` is what fits now. */
struct penstock_decision penstock_look(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                       uint64_t cost);

/* Sleep until the request is admitted. A bucket serves its waiters in order of arrival; a window does not.
 * Returns: PENSTOCK_ALLOW with no wait left, or a refusal as soon as it is clear that timeout_ns is too short. */
struct penstock_decision penstock_acquire(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t timeout_ns);

/* A charge that can still be changed. It needs no freeing, and must not outlive its limiter. Treat it as opaque. */
struct penstock_reservation {
	struct penstock_limiter *limiter; /* NULL if refused or finished */
	uint64_t key[2];
	uint64_t cost, refund_tally;
	struct penstock_mark mark;
};

/* Take, and fill in `reservation`. A bucket may admit with a wait of up to max_wait_ns, or its own max_wait_ns if it
 * sets a shorter one. */
struct penstock_decision penstock_reserve(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t max_wait_ns, struct penstock_reservation *reservation);

/* Finish a reservation with its true cost; later calls on it do nothing. More is charged even above the limit. Less is
 * given back as far as that keeps the limit's promise: not once it has drained or its window has passed, and not while
 * later requests wait behind it. */
void penstock_reservation_settle(struct penstock_reservation *reservation, uint64_t true_cost);

/* Settle at a cost of 0. */
void penstock_reservation_cancel(struct penstock_reservation *reservation);

/* Give back the latest `cost` that key was charged, on your word that it went unused. While a bucket has a queue (a
 * leaky one always has) nothing comes back, since two requests would share a slot: cancel a reservation there. */
void penstock_refund(struct penstock_limiter *limiter, const void *key, size_t key_length, uint64_t cost);

/* Make key as good as new. */
void penstock_reset(struct penstock_limiter *limiter, const void *key, size_t key_length);

/* Change the limit, but not its algorithm. Each key drains at the old rate until now and keeps what it has used, even
 * above the new capacity.
 * Blocking: other calls on this limiter wait while every key is visited.
 * Returns:  0, or with nothing changed -EINVAL, -ENOMEM, or -ENOSPC if the live keys would outgrow memory_bytes. */
int penstock_set_limit(struct penstock_limiter *limiter, const struct penstock_limit *limit);

#define PENSTOCK_PARTS_MAX 32

struct penstock_part {
	struct penstock_limiter *limiter;
	const void *key;
	size_t key_length;
	uint64_t cost;
};

/* Charge every part or none, by the first limiter's clock. An admitted request waits for the longest of the waits.
 * Returns: the index of the part that refused (never, then the longest retry, then unavailable) or has the least left;
 *          -EINVAL unless there are 1 to PENSTOCK_PARTS_MAX parts, each with a different limiter. */
int penstock_take_all(const struct penstock_part *parts, size_t count, struct penstock_decision *decision);

struct penstock_usage {
	size_t keys; /* with those that have expired and await reuse */
	size_t bytes;
};

struct penstock_usage penstock_limiter_usage(struct penstock_limiter *limiter);

#ifdef __cplusplus
}
#endif

#endif
