/* A keyed limiter's decisions: lock every key, check every limit, then charge all or none. */
#include <assert.h>

#include "core/limiter/optimistic_read.h"
#include "core/limiter/transaction.h"

static inline bool refuse_without_lock(struct charge *charge, struct moment now)
{
	const struct keyed_limiter *limiter = charge->keyed_limiter;
	const struct table *table = current_table(limiter);
	const struct table_hit hit = table_lookup(table, table_start(table, charge->key), charge->key);
	const enum variant variant = current_variant(limiter);
	const struct limit_request request = { charge->cost, charge->headroom, 0, now };
	return hit.version & ENTRY_REFUSING && !charge->max_wait_ns && !charge->own_limit &&
	       CALL_VARIANT(variant, optimistic_read_refuses, limiter, &hit, request, &charge->decision, charge);
}

static inline bool finish_txn(enum variant variant, struct transaction *txn, bool all_allowed, bool commit)
{
	struct charge *charge = txn->charge;
	const uint64_t uncharged_remaining = txn->decision.remaining;
	const bool charged = commit && txn_commit(variant, txn, all_allowed);
	const union state *state = txn_state(txn);
	struct penstock_mark mark = NO_MARK;
	if (charged) {
		mark = variant_mark(variant, txn->limit, state, &txn->request, txn->decision.wait_ns);
		if (variant == VARIANT_GENERIC)
			algorithm_open(txn->limit, txn_writable_state(txn), &txn->request, charge->open_ns, &mark);
		mark.rate_tag += rate_stamp(charge->keyed_limiter, state);
	}
	const int64_t refill_ns =
	        variant_refill_time(variant, txn->limit, state, &txn->request, txn->decision.remaining);
	charge->refund_tally = *refund_tally(charge->keyed_limiter, charge->key);
	decision_store(&charge->decision, txn_end(txn));
	charge->uncharged_remaining = uncharged_remaining;
	charge->mark = mark;
	charge->refill_ns = refill_ns ? refill_ns + txn->lag_ns : 0;
	return all_allowed;
}

static inline bool check_and_finish(enum variant variant, struct transaction *txn, bool commit)
{
	return finish_txn(variant, txn, txn_check(variant, txn), commit);
}

FLATTEN static bool decide_one(struct charge *charge, struct moment now, bool commit)
{
	if (refuse_without_lock(charge, now))
		return false;
	struct transaction txn;
	txn_begin(&txn, charge, now);
	return CALL_VARIANT(txn.variant, check_and_finish, &txn, commit);
}

FLATTEN static bool decide_several(struct charge *charges, size_t count, struct moment now, bool commit)
{
	/* Every thread locks limiters in the order of their addresses, so there can be no deadlock. */
	struct transaction txns[KEYED_LIMITER_CHARGES_MAX];
	assert(count <= KEYED_LIMITER_CHARGES_MAX);
	for (size_t index = 0; index < count; index++) {
		size_t place = index;
		for (; place &&
		       (uintptr_t)txns[place - 1].charge->keyed_limiter > (uintptr_t)charges[index].keyed_limiter;
		     place--)
			txns[place].charge = txns[place - 1].charge;
		txns[place].charge = &charges[index];
	}
	bool all_allowed = true;
	for (struct transaction *txn = txns; txn < txns + count; txn++) {
		assert(txn == txns || txn[-1].charge->keyed_limiter != txn->charge->keyed_limiter);
		txn_begin(txn, txn->charge, now);
		all_allowed &= CALL_VARIANT(txn->variant, txn_check, txn);
	}
	for (struct transaction *txn = txns; txn < txns + count; txn++)
		CALL_VARIANT(txn->variant, finish_txn, txn, all_allowed, commit);
	return all_allowed;
}

bool ps_keyed_limiter_decide(struct charge *charges, size_t count, struct moment now, bool commit)
{
	return count == 1 ? decide_one(charges, now, commit) : decide_several(charges, count, now, commit);
}

static inline struct penstock_decision take_one(enum variant variant, struct transaction *txn)
{
	const struct limit *limit = txn->limit;
	const struct limit_request request = txn->request;
	if (variant == VARIANT_GENERIC && limit->is_variable && limit_is_bucket(limit) && txn->lock.entry)
		decision_store(&txn->decision, ps_variable_bucket_take(limit, entry_state(txn->lock.entry), &request));
	else
		txn_commit(variant, txn, txn_check(variant, txn));
	return txn_end(txn);
}

__attribute__((flatten)) struct penstock_decision ps_keyed_limiter_take(struct keyed_limiter *limiter, struct key key,
                                                                        uint64_t cost, struct moment now)
{
	struct charge charge;
	charge_init(&charge, limiter, key, cost);
	struct transaction txn;
	txn_begin(&txn, &charge, now);
	return CALL_VARIANT(txn.variant, take_one, &txn);
}

/* How long until a denied request could go ahead, if its caller would wait for ever. */
static int64_t time_to_turn(const struct limit *limit, const union state *state, struct limit_request request)
{
	request.max_wait_ns = INT64_MAX;
	request.cost = limit->rate.leaky ? 0 : request.cost;
	const struct penstock_decision decision = algorithm_check(limit, state, &request);
	return decision.wait_ns + decision.retry_after_ns;
}

static inline int64_t reserve_one(enum variant variant, struct transaction *txn)
{
	const bool allowed = txn_check(variant, txn);
	const int64_t turn_ns =
	        txn->decision.verdict != PENSTOCK_DENY
	                ? 0
	                : later(time_to_turn(txn->limit, txn_state(txn), txn->request), txn->decision.retry_after_ns) +
	                          txn->lag_ns;
	finish_txn(variant, txn, allowed, true);
	return turn_ns;
}

__attribute__((flatten)) int64_t ps_keyed_limiter_reserve(struct charge *charge, int64_t max_wait_ns, struct moment now)
{
	struct transaction txn;
	txn_begin(&txn, charge, now);
	const struct bucket_rate *rate = &txn.limit->rate;
	const int64_t own_ns = rate->leaky || rate->max_wait_ns ? rate->max_wait_ns : INT64_MAX;
	txn.request.max_wait_ns = earlier(own_ns, earlier(later(max_wait_ns, 0), PENSTOCK_PERIOD_MAX));
	/* With a longer wait than the limit's own, a wide bucket's level may pass 64 bits, which needs the generic
	 * code. */
	const enum variant variant =
	        rate->wide && txn.request.max_wait_ns > rate->max_wait_ns ? VARIANT_GENERIC : txn.variant;
	return CALL_VARIANT(variant, reserve_one, &txn);
}

void ps_keyed_limiter_prefetch(const struct keyed_limiter *limiter, struct key key)
{
	table_fetch(current_table(limiter), key);
}
