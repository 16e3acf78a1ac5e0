/* libpenstock: one rate limit, for one key or for millions. Times are nanoseconds.
 *
 * Threads: any number may share a limiter and its limit stays exact, but none may overlap penstock_limiter_free().
 * Keys:    any bytes, of any length; they are hashed and not retained. With a length of 0, `key` may be NULL.
 * Costs:   in the limit's units. A refusal charges nothing, and is a verdict, not an error.
 * Effects: no call prints, exits, starts a thread or touches signals. Only penstock_limiter_new() and
 *          penstock_set_limit() allocate from the heap.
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
	/* When memory is full and no key has expired, evict a live key, which forgives what it has used. By default a
	 * new key is refused with PENSTOCK_UNAVAILABLE instead. */
	bool evict_when_full;
	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* options may be NULL.
 * Returns: 0; -EINVAL, which penstock_limit_problem() explains; -ENOSPC if memory_bytes is too little for a few keys;
 *          -ENOMEM. */
int penstock_limiter_new(const struct penstock_limit *limit, const struct penstock_options *options,
                         struct penstock_limiter **limiter);
void penstock_limiter_free(struct penstock_limiter *limiter);

/* Charge cost to key if the limit allows it. If the decision has a wait, the caller delays the request that long.
 * Blocking: may wait briefly for a lock; never waits for quota or does I/O. */
struct penstock_decision penstock_take(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                       uint64_t cost);

/* penstock_take() for an integer key. To name the same key in other calls, pass `&id, sizeof id`. */
struct penstock_decision penstock_take_id(struct penstock_limiter *limiter, uint64_t id, uint64_t cost);

/* penstock_take() at a given time. Use the time of penstock_now(), or a clock of your own if every call on the limiter
 * uses it.
 * Times should not go backwards. A time before the key's last charge is treated as the time of that charge. Likewise, a
 * new key's time is raised to the latest expiry of any key that the limiter has removed. */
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

/* penstock_take() that also fills in `reservation`. A bucket may admit the request with a wait of up to max_wait_ns, or
 * up to the limit's own max_wait_ns if that is set and shorter. */
struct penstock_decision penstock_reserve(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t max_wait_ns, struct penstock_reservation *reservation);

/* Finish a reservation with its true cost; later calls on it do nothing. An extra cost is charged even above the limit.
 * A lower cost is refunded only where the limit would still hold: not once the charge has drained or its window has
 * passed, and not while later requests wait behind it. */
void penstock_reservation_settle(struct penstock_reservation *reservation, uint64_t true_cost);

/* Settle at a cost of 0. */
void penstock_reservation_cancel(struct penstock_reservation *reservation);

/* Refund the latest `cost` charged to key; the caller vouches that it went unused. Nothing is refunded while a bucket
 * has a queue (a leaky bucket always has), since two requests would get the same slot. Cancel a reservation there
 * instead. */
void penstock_refund(struct penstock_limiter *limiter, const void *key, size_t key_length, uint64_t cost);

/* Forget what key has used. */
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
 * Returns: the index of the part that decided. Among refusals that is `never` first, then the longest retry, then
 *          `unavailable`; if all allow, it is the part with the least left.
 * Errors:  -EINVAL unless there are 1 to PENSTOCK_PARTS_MAX parts, each with a different limiter. */
int penstock_take_all(const struct penstock_part *parts, size_t count, struct penstock_decision *decision);

struct penstock_usage {
	size_t keys; /* including expired keys that have not been removed yet */
	size_t bytes;
};

struct penstock_usage penstock_limiter_usage(struct penstock_limiter *limiter);

#ifdef __cplusplus
}
#endif

#endif
