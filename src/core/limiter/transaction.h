/* A transaction on one key: lock it (txn_begin), check the limit (txn_check), record the charge (txn_commit) and unlock
 * it (txn_end). */
#pragma once

#include "core/limiter/inline_limit.h"
#include "core/limiter/key_lock.h"

struct transaction {
	struct charge *charge;
	struct key_lock lock;
	const struct limit *limit;
	uint32_t limit_index;
	enum variant variant;
	struct limit_request request;
	int64_t lag_ns; /* how far request.now was moved forward: see lag_behind() */
	struct penstock_decision decision;
};

static inline const union state *txn_state(const struct transaction *txn)
{
	static const union state new_key;
	return LIKELY(txn->lock.entry) ? entry_state(txn->lock.entry) : &new_key;
}

static inline _Atomic uint64_t *refund_tally(struct keyed_limiter *limiter, struct key key)
{
	return &limiter->refund_tallies[key.low % REFUND_TALLIES];
}

/* After a change of limit, an earlier mark no longer says how low the key's level has been, as after a large refund. */
static inline const struct limit *use_inline_limit(const struct charge *charge, struct entry *entry, struct moment now)
{
	if (entry && ps_inline_key_switch(entry_state(entry), charge->inline_limit, now))
		*refund_tally(charge->keyed_limiter, charge->key) += PENSTOCK_COUNT_MAX;
	return &charge->inline_limit->prepared;
}

/* Finds the charge's limit among several, or makes it, and puts the key under it. */
static inline void txn_choose_limit(struct transaction *txn, struct moment now)
{
	const struct charge *charge = txn->charge;
	struct entry *entry = txn->lock.entry;
	const struct limit_list *list = &charge->keyed_limiter->list;
	if (UNLIKELY(list->is_inline)) {
		txn->limit = use_inline_limit(charge, entry, now);
		return;
	}
	/* An index from before the limits changed may be out of range. */
	const uint32_t index = txn->limit_index = charge->limit_index < list->count ? charge->limit_index : 0;
	txn->limit =
	        UNLIKELY(charge->own_limit) ? ps_limit_list_vary(list, index, charge->own_limit) : &list->limits[index];
	if (entry && UNLIKELY(!limit_list_is_assigned(list, entry_state(entry), index, txn->limit)))
		ps_locked_switch_limit(charge->keyed_limiter, entry, index, txn->limit, now);
}

static inline void txn_begin(struct transaction *txn, struct charge *charge, struct moment now)
{
	struct keyed_limiter *limiter = charge->keyed_limiter;
	const struct key_lock lock = lock_key(limiter, charge->key);
	const struct limit_list *list = &limiter->list;
	const int64_t lag_ns = LIKELY(lock.entry) ? 0 : lag_behind(lock.table, algorithm_time(limiter->algorithm, now));
	now = (struct moment){ now.monotonic_ns + lag_ns, now.unix_ns + lag_ns };
	txn->charge = charge;
	txn->lock = lock;
	txn->limit = list->limits;
	txn->limit_index = 0;
	if (UNLIKELY(list->indexed || list->is_inline || charge->own_limit))
		txn_choose_limit(txn, now);

	const struct limit *limit = txn->limit;
	txn->variant = state_variant(limit, txn_state(txn));
	txn->request = (struct limit_request){ charge->cost, charge->headroom, limit->rate.max_wait_ns, now };
	if (UNLIKELY(charge->max_wait_ns))
		txn->request.max_wait_ns = earlier(limit->rate.max_wait_ns, later(charge->max_wait_ns, 0));
	txn->lag_ns = lag_ns;
}

/* Returns: whether the key is there, or can be added. */
static inline bool txn_has_room(const struct transaction *txn)
{
	return LIKELY(txn->lock.entry) ||
	       ps_locked_make_room(txn->charge->keyed_limiter, txn->lock.table, txn->charge->key, txn->request.now);
}

/* The state to charge, once txn_has_room() has returned true. An absent key is added. */
static inline union state *txn_writable_state(struct transaction *txn)
{
	if (UNLIKELY(!txn->lock.entry))
		txn->lock.entry = ps_locked_add_key(txn->charge->keyed_limiter, txn->lock.table, txn->charge->key,
		                                    txn->limit_index, txn->limit, txn->request.now);
	return entry_state(txn->lock.entry);
}

/* Returns: whether it is allowed. */
static inline bool txn_check(enum variant variant, struct transaction *txn)
{
	decision_store(&txn->decision, variant_check(variant, txn->limit, txn_state(txn), &txn->request));
	if (txn->decision.verdict != PENSTOCK_ALLOW)
		return false;
	if (!variant_stores(variant, txn->limit, &txn->request) || LIKELY(txn_has_room(txn)))
		return true;
	txn->decision = (struct penstock_decision){ PENSTOCK_UNAVAILABLE, 0, 0, 0 };
	return false;
}

/* Charges the key if all_allowed, else only notes the refusal. Returns: whether it was charged. */
static inline bool txn_commit(enum variant variant, struct transaction *txn, bool all_allowed)
{
	if (!all_allowed && txn->lock.entry)
		variant_note_refusal(variant, txn->limit, entry_state(txn->lock.entry), &txn->request, txn->decision);
	if (!all_allowed || !variant_stores(variant, txn->limit, &txn->request))
		return false;
	decision_store(&txn->decision,
	               variant_charge(variant, txn->limit, txn_writable_state(txn), &txn->request, txn->decision));
	return true;
}

static inline struct penstock_decision txn_end(const struct transaction *txn)
{
	unlock_key_as(&txn->lock, txn->decision.verdict != PENSTOCK_ALLOW);
	return decision_delayed(txn->decision, txn->lag_ns);
}

/* Added to a mark's rate_tag, so that a bucket's mark is void after any change of the key's rate. */
static inline uint64_t rate_stamp(const struct keyed_limiter *limiter, const void *state)
{
	return key_rate_changes(limiter, state) * UINT64_C(0xd6e8feb86659fd93);
}
