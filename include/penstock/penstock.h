/* libpenstock: a limiter applies one rate limit to one key, or separately to each of millions. Times are nanoseconds.
 *
 * Threads: any number of threads may share a limiter, and its limit stays exact. No thread may be using it during
 *          penstock_limiter_free().
 * Keys:    any bytes, of any length; they are hashed and not retained. With a length of 0, `key` may be NULL.
 * Costs:   in the same units as the limit's count. A refusal charges nothing, and is reported as a verdict, not as an
 *          error.
 * Effects: no call prints, exits, starts a thread or touches signals. Only penstock_limiter_new() and
 *          penstock_set_limit() allocate from the heap, and a sliding window of a day or more when a key outgrows 11
 *          records.
 * Fork:    the child gets a copy of each limiter. It may use the copy if no other thread was in a call on that limiter
 *          at the time of the fork. */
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
	/* The most memory that the keys may use. Memory use grows with the number of live keys. Default: 256 MiB */
	size_t memory_bytes;
	/* When memory is full and no key has expired, evict a live key. That key's usage is forgotten, so it starts
	 * again with its full limit. By default a new key is refused with PENSTOCK_UNAVAILABLE instead. */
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

/* Returns the decision that penstock_take() would make, but charges nothing. `remaining` is the cost that fits now. */
struct penstock_decision penstock_look(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                       uint64_t cost);

/* Sleep until the request is admitted. A bucket serves its waiters in order of arrival; a window does not.
 * Returns: PENSTOCK_ALLOW once the request may go ahead, or a refusal as soon as it is clear that timeout_ns is too
 *          short. */
struct penstock_decision penstock_acquire(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t timeout_ns);

/* A charge that can still be changed. It needs no freeing, and must not outlive its limiter. Treat it as opaque. */
struct penstock_reservation {
	struct penstock_limiter *limiter; /* NULL if the request was refused or the reservation is finished */
	uint64_t key[2];
	uint64_t cost, refund_tally;
	struct penstock_mark mark;
};

/* penstock_take() that also fills in `reservation`. A bucket may admit the request with a wait of up to max_wait_ns, or
 * up to the limit's own max_wait_ns if that is set and shorter. */
struct penstock_decision penstock_reserve(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                          uint64_t cost, int64_t max_wait_ns, struct penstock_reservation *reservation);

/* Finish a reservation, replacing the reserved cost with the true one; later calls on it do nothing. If the true cost
 * is higher, the difference is charged even if that takes the key over its limit. If it is lower, the difference is
 * refunded only where the limit would still hold: not once the charge has drained from its bucket or its window has
 * passed, and not while later requests are queued behind it. */
void penstock_reservation_settle(struct penstock_reservation *reservation, uint64_t true_cost);

/* Settle at a cost of 0. */
void penstock_reservation_cancel(struct penstock_reservation *reservation);

/* Refund `cost` out of the key's latest charges. The caller must be sure that this much went unused. Nothing is
 * refunded while requests are queued in a bucket, since two requests would then get the same turn. A leaky bucket
 * always counts as having a queue. In those cases, cancel a reservation instead. */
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

/* Charge every part or none, using the first limiter's clock. If the request is admitted, its wait is the longest of
 * the parts' waits.
 * Returns: the index of the part that determined the decision. If any part refuses, that is one with PENSTOCK_NEVER, or
 *          else the one with the longest retry_after_ns, or else one with PENSTOCK_UNAVAILABLE. If all allow, it is the
 *          part with the least remaining.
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
