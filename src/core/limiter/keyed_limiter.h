/* A keyed limiter tracks what each key has used of one limit: it joins a key table to an algorithm. Any number of
 * threads may share one, and the limit stays exact. The public limiter and the rule engine are both built on it. */
#pragma once

#include "core/algorithm/limit.h"
#include "core/table/budget.h"
#include "core/table/key.h"
#include "penstock/penstock.h"
#include "util/clock.h"

struct keyed_limiter;

struct keyed_limiter_options {
	/* The limits that a key can have: the usual one first, then any overrides. All have one algorithm. They are
	 * copied. */
	const struct penstock_limit *limits;
	size_t limit_count;
	size_t own_bytes;      /* memory reserved for this limiter */
	struct budget *shared; /* optional: memory that limiters compete for once their own is used */
	bool evict;            /* when full, evict a live key instead of refusing a new one */
	bool has_own_limits;   /* charges may have an own_limit. Once set, it stays so */
};

/* Gives one charge another count or calendar than its limit has. The key keeps what it has used. */
struct own_limit {
	uint64_t count; /* above 0, except for a total, and not unlimited: see ps_limit_with_count */
	const struct penstock_calendar *calendar;
	struct limit prepared; /* scratch space for the limiter */
};

/* One limit's part in a decision: the inputs, then the results. */
struct charge {
	struct keyed_limiter *keyed_limiter;
	struct key key;
	uint32_t limit_index; /* if it differs from last time, the key keeps what it has used */
	uint64_t cost;
	const struct inline_limit *inline_limit; /* read only by a limiter for such limits: see inline_limit.h */
	struct own_limit *own_limit;             /* or NULL */
	uint64_t headroom;   /* what the request must leave for others; `remaining` does not count it */
	int64_t max_wait_ns; /* unless 0, it shortens the limit's; PENSTOCK_NO_WAIT for no wait */
	int64_t open_ns; /* for a total: unless 0, the charge may yet be refunded for this long, and must be settled */

	struct penstock_decision decision; /* this limit's own answer; `remaining` counts the cost only if charged */
	int64_t refill_ns;                 /* until `remaining` next rises; 0 if it is at its highest */
	uint64_t uncharged_remaining;      /* `remaining`, were the cost given back at once */
	struct penstock_mark mark;         /* set if charged */
	/* The key's refund total when it was charged; a refund needs it and the mark. */
	uint64_t refund_tally;
};

/* Sets only the inputs, for the first limit. That is faster than clearing the whole struct. */
static inline void charge_init(struct charge *charge, struct keyed_limiter *limiter, struct key key, uint64_t cost)
{
	charge->keyed_limiter = limiter;
	charge->key = key;
	charge->limit_index = 0;
	charge->inline_limit = NULL;
	charge->own_limit = NULL;
	charge->open_ns = 0;
	charge->cost = cost;
	charge->headroom = 0;
	charge->max_wait_ns = 0;
}

#define KEYED_LIMITER_CHARGES_MAX 256

/* Returns: 0, -EINVAL (see penstock_limit_problem), -ENOSPC if own_bytes is below ps_keyed_limiter_min_bytes, or
 * -ENOMEM. */
int ps_keyed_limiter_new(const struct keyed_limiter_options *options, struct keyed_limiter **limiter);
void ps_keyed_limiter_free(struct keyed_limiter *limiter);

/* The least memory that a limiter with these limits needs. It holds a few keys. */
size_t ps_keyed_limiter_min_bytes(const struct penstock_limit *limits, size_t limit_count);

/* Checks up to KEYED_LIMITER_CHARGES_MAX charges, each on a different limiter, in one atomic step. If all are allowed
 * and `commit` is set, all are charged; else none is. Returns: whether all were allowed. */
bool ps_keyed_limiter_decide(struct charge *charges, size_t count, struct moment now, bool commit);

/* Replaces a committed charge's cost by true_cost. A lower cost is refunded only where the limit would still hold; a
 * higher one is recorded even above the limit. An open charge is closed. Call it at most once per charge.
 * Returns: 0, or -ENOSPC or -ENOMEM if a higher cost finds no room for its key. */
int ps_keyed_limiter_settle(const struct charge *charge, uint64_t true_cost, struct moment now);

/* Carries out an operation other than a charge, for the amount charge->cost. It is dated back to then_unix_ns, unless
 * that is 0. The decision is ALLOW with what is left afterwards, or UNAVAILABLE if there is no room for the key.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_keyed_limiter_adjust(struct charge *charge, enum penstock_operation operation, int64_t then_unix_ns,
                            struct moment now);

/* Refunds a whole charge of a bucket, as far as the limit would still hold. Returns: whether anything was refunded. */
bool ps_keyed_limiter_cancel(const struct charge *charge, struct moment now);

/* Refunds the latest `amount` of a key's charges, unless requests wait in its bucket. */
void ps_keyed_limiter_refund(struct keyed_limiter *limiter, struct key key, uint64_t amount, struct moment now);

/* Raises a bucket's level, if need be, so that it takes at least lasts_ns to drain. */
void ps_keyed_limiter_extend_queue(struct keyed_limiter *limiter, struct key key, uint64_t lasts_ns, struct moment now);

/* Decides one request by the first limit. It is faster than a full decision, as it gives no mark or refill time. */
struct penstock_decision ps_keyed_limiter_take(struct keyed_limiter *limiter, struct key key, uint64_t cost,
                                               struct moment now);

/* Decide one charge whose caller will wait up to max_wait_ns. A bucket's own max_wait_ns still holds, if it sets one.
 * Returns: for a denial, how long until the request could go ahead. */
int64_t ps_keyed_limiter_reserve(struct charge *charge, int64_t max_wait_ns, struct moment now);

/* Moves what a key has used to another limiter of the same algorithm. There it comes under limit_index, and is added to
 * any use that the key already has. If `to` has no room for the key, nothing moves. */
void ps_keyed_limiter_move(struct keyed_limiter *from, struct keyed_limiter *to, struct key key, uint32_t limit_index,
                           struct moment now);

/* Forget what a key has used. */
void ps_keyed_limiter_reset(struct keyed_limiter *limiter, struct key key);

/* Start to fetch a key's memory, ahead of its decision. */
void ps_keyed_limiter_prefetch(const struct keyed_limiter *limiter, struct key key);

/* Replaces the limits by others of the same algorithm. Each key drains by its old limit until `now`, keeps what it has
 * used and moves to limits[successors[its index]], or to limits[0] if successors is NULL.
 * Blocking: decisions on this limiter wait while every key is visited.
 * Returns:  0, or an error as from ps_keyed_limiter_new(), with nothing changed. */
int ps_keyed_limiter_change(struct keyed_limiter *limiter, const struct penstock_limit *limits, size_t limit_count,
                            const uint32_t *successors, struct moment now);

size_t ps_keyed_limiter_limit_count(const struct keyed_limiter *limiter);

/* Allocates what a change to these options will need, so that the change cannot fail if it comes next. The limits in
 * force stay. It blocks and returns as ps_keyed_limiter_change() does. */
int ps_keyed_limiter_prepare(struct keyed_limiter *limiter, const struct keyed_limiter_options *options,
                             struct moment now);

/* Applies the memory bounds and `evict` of these options. The limiter keeps the memory that it already has. */
void ps_keyed_limiter_set_memory(struct keyed_limiter *limiter, const struct keyed_limiter_options *options);

/* Removes the expired keys among `slots` slots, and frees spare memory. Adding keys does that too; this call is for a
 * limiter that gets no new keys. Returns: whether it found anything to do. */
bool ps_keyed_limiter_reclaim(struct keyed_limiter *limiter, size_t slots, struct moment now);

/* Returns: what the key has used, rounded up, even if that is above its capacity. */
uint64_t ps_keyed_limiter_used(struct keyed_limiter *limiter, struct key key, struct moment now);

/* Returns: by how much a total's top-ups exceed its use; 0 for the other algorithms. */
uint64_t ps_keyed_limiter_credit(struct keyed_limiter *limiter, struct key key);

/* Returns: the index of the limit that the key was last decided by, or 0 for a new key. */
uint32_t ps_keyed_limiter_limit_index(struct keyed_limiter *limiter, struct key key);

/* Whether its keys fill three quarters of all the memory that it can get. False if it evicts. It takes no lock. */
bool ps_keyed_limiter_is_nearly_full(const struct keyed_limiter *limiter);

/* Returns: about how many more keys fit, if it is nearly full; else SIZE_MAX. */
size_t ps_keyed_limiter_keys_left(struct keyed_limiter *limiter, struct moment now);

struct penstock_usage ps_keyed_limiter_usage(struct keyed_limiter *limiter);
