/* The keys of one limit and what each has used: a table joined to an algorithm. Safe and exact across threads. */
#pragma once

#include "core/table/budget.h"
#include "core/table/key.h"
#include "penstock/limit.h"
#include "util/clock.h"

struct keyed_limiter;

struct keyed_limiter_options {
	/* A key's limits: the usual one first, then any overrides. All have one algorithm. They are copied. */
	const struct penstock_limit *limits;
	size_t limit_count;
	size_t own_bytes;      /* memory that is this ledger's alone */
	struct budget *shared; /* optional: memory that ledgers compete for once their own is used */
	bool evict;            /* when full, forget a live key in place of refusing a new one */
};

/* One limit's part in a decision. */
struct charge {
	struct keyed_limiter *keyed_limiter;
	struct key key;
	uint32_t limit_index; /* a key that comes with another limit than last time keeps what it has used */
	uint64_t cost;
	const struct inline_limit *inline_limit; /* read only by a limiter for such limits: see inline_limit.h */
	uint64_t headroom; /* what the request must leave for others; `remaining` does not count it */

	struct penstock_decision decision; /* this limit's own answer; `remaining` counts the cost only if charged */
	int64_t refill_ns;                 /* until `remaining` next rises; 0 if it is at its highest */
	uint64_t uncharged_remaining;      /* `remaining`, were the cost given back at once */
	struct penstock_mark mark;         /* set if charged */
	uint64_t refund_tally;             /* goes with the mark */
};

/* Set what a decision reads, for the first limit. It is faster than clearing the whole. */
static inline void charge_init(struct charge *charge, struct keyed_limiter *keyed_limiter, struct key key,
                               uint64_t cost)
{
	charge->keyed_limiter = keyed_limiter;
	charge->key = key;
	charge->limit_index = 0;
	charge->inline_limit = NULL;
	charge->cost = cost;
	charge->headroom = 0;
}

#define KEYED_LIMITER_CHARGES_MAX 256

/* Returns: 0, -EINVAL (see penstock_limit_problem), -ENOSPC if own_bytes is below ps_keyed_limiter_min_bytes, or
 * -ENOMEM. */
int ps_keyed_limiter_new(const struct keyed_limiter_options *options, struct keyed_limiter **keyed_limiter);
void ps_keyed_limiter_free(struct keyed_limiter *keyed_limiter);

/* The memory of a new ledger, which holds a few keys. */
size_t ps_keyed_limiter_min_bytes(const struct penstock_limit *limits, size_t limit_count);

/* Judge up to KEYED_LIMITER_CHARGES_MAX charges, each on a different ledger, in one atomic step. If all allow and
 * `commit` is set, charge all; else charge none. Returns: whether all allowed. */
bool ps_keyed_limiter_decide(struct charge *charges, size_t count, struct moment now, bool commit);

/* Replace a committed charge's cost by true_cost. Less is given back only where that keeps the limit's promise; more is
 * recorded even above the limit. Call it at most once per charge.
 * Returns: 0, or -ENOSPC or -ENOMEM if a higher cost finds no room for its key. */
int ps_keyed_limiter_settle(const struct charge *charge, uint64_t true_cost, struct moment now);

/* Give back a whole charge of a bucket, as far as that keeps the promise. Returns: whether any came back. */
bool ps_keyed_limiter_cancel(const struct charge *charge, struct moment now);

/* Give back the latest `amount` of a key's charges, unless requests wait in its bucket. */
void ps_keyed_limiter_refund(struct keyed_limiter *keyed_limiter, struct key key, uint64_t amount, struct moment now);

/* Make a bucket's queue at least as long as it was when a charge's mark had lasts_ns to go. */
void ps_keyed_limiter_extend_queue(struct keyed_limiter *keyed_limiter, struct key key, uint64_t lasts_ns,
                                   struct moment now);

/* Decide one request by the first limit, with no mark or refill time. */
struct penstock_decision ps_keyed_limiter_take(struct keyed_limiter *keyed_limiter, struct key key, uint64_t cost,
                                               struct moment now);

/* Decide one charge whose caller will wait up to max_wait_ns. A bucket's own max_wait_ns still holds, if it sets one.
 * Returns: for a denial, how long until the request could go ahead. */
int64_t ps_keyed_limiter_reserve(struct charge *charge, int64_t max_wait_ns, struct moment now);

/* Take what a key has used from one ledger to another of the same algorithm, where it comes under limit_index and is
 * added to any use that it has there. If there is no room for it, it stays. */
void ps_keyed_limiter_move(struct keyed_limiter *from, struct keyed_limiter *to, struct key key, uint32_t limit_index,
                           struct moment now);

/* Forget what a key has used. */
void ps_keyed_limiter_reset(struct keyed_limiter *keyed_limiter, struct key key);

/* Start to fetch a key's memory, ahead of its decision. */
void ps_keyed_limiter_prefetch(const struct keyed_limiter *keyed_limiter, struct key key);

/* Put other limits of the same algorithm in force. Each key drains by its old limit until `now`, keeps what it has
 * used and moves to limits[successors[its index]], or to limits[0] if successors is NULL.
 * Blocking: decisions on this ledger wait while every key is visited.
 * Returns:  0, or as ps_keyed_limiter_new with nothing changed. */
int ps_keyed_limiter_change(struct keyed_limiter *keyed_limiter, const struct penstock_limit *limits,
                            size_t limit_count, const uint32_t *successors, struct moment now);

size_t ps_keyed_limiter_limit_count(const struct keyed_limiter *keyed_limiter);

/* Make the room that a change to these options will need, so that it cannot fail if it comes next. The limits in
 * force stay. Blocks and returns as ps_keyed_limiter_change. */
int ps_keyed_limiter_prepare(struct keyed_limiter *keyed_limiter, const struct keyed_limiter_options *options,
                             struct moment now);

/* Take the memory and `evict` of these options. Memory that the ledger already has, it keeps. */
void ps_keyed_limiter_set_memory(struct keyed_limiter *keyed_limiter, const struct keyed_limiter_options *options);

/* Forget the expired keys of some slots, and give back memory that has become spare. New keys do that too; this is for
 * a ledger that gets none. Returns: whether it found anything to do. */
bool ps_keyed_limiter_reclaim(struct keyed_limiter *keyed_limiter, size_t slots, struct moment now);

/* Returns: what the key has used, rounded up, even if that is above its capacity. */
uint64_t ps_keyed_limiter_used(struct keyed_limiter *keyed_limiter, struct key key, struct moment now);

/* Returns: the index of the limit that the key came with last, or 0 for a new key. */
uint32_t ps_keyed_limiter_limit_index(struct keyed_limiter *keyed_limiter, struct key key);

/* Whether its keys take three quarters of all the memory that it can get, and it evicts none. It takes no lock. */
bool ps_keyed_limiter_is_nearly_full(const struct keyed_limiter *keyed_limiter);

/* Returns: about how many more keys fit, if it is short; else SIZE_MAX. */
size_t ps_keyed_limiter_keys_left(struct keyed_limiter *keyed_limiter, struct moment now);

struct keyed_limiter_usage {
	size_t keys; /* with those that have expired and await reuse */
	size_t bytes;
};

struct keyed_limiter_usage ps_keyed_limiter_usage(struct keyed_limiter *keyed_limiter);
