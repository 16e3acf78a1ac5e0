/* Changes to what a key has been charged, after the decision: refunds, extra costs, adjustments, moves and resets. */
#include <assert.h>

#include "core/limiter/transaction.h"

/* marked: NULL to refund the latest charges. Returns: for a bucket, whether anything was refunded. */
static bool refund(struct keyed_limiter *limiter, struct key key, const struct charge *marked, uint64_t amount,
                   struct moment now)
{
	const struct key_lock lock = lock_key(limiter, key);
	bool has_fallen = false;
	if (lock.entry) {
		union state *state = entry_state(lock.entry);
		struct inline_limit stored;
		struct own_limit room;
		const struct limit *limit = limiter->list.is_inline ? ps_inline_key_limit(state, &stored)
		                                                    : limit_list_limit_of(&limiter->list, state, &room);
		const uint128 level = bucket_stored_level(&limit->rate, &state->bucket);
		const uint64_t tally = atomic_fetch_add(refund_tally(limiter, key), least(amount, PENSTOCK_COUNT_MAX));
		if (marked) {
			struct penstock_mark mark = marked->mark;
			mark.rate_tag -= rate_stamp(limiter, state);
			ps_algorithm_refund(limit, state, &mark, amount, tally - marked->refund_tally, now);
		} else {
			ps_algorithm_refund(limit, state, NULL, amount, REFUNDS_UNKNOWN, now);
		}
		has_fallen = bucket_stored_level(&limit->rate, &state->bucket) < level;
	}
	unlock_key(&lock);
	return has_fallen;
}

static int overdraw(struct charge charge, uint64_t amount, struct moment now)
{
	struct transaction txn;
	txn_begin(&txn, &charge, now);
	const int error = txn.limit->unlimited || txn_has_room(&txn) ? 0 : table_full_error(txn.lock.table);
	if (!error && !txn.limit->unlimited)
		ps_algorithm_overdraw(txn.limit, txn_writable_state(&txn), amount, txn.request.now);
	unlock_key(&txn.lock);
	return error;
}

int ps_keyed_limiter_settle(const struct charge *charge, uint64_t true_cost, struct moment now)
{
	if (true_cost < charge->cost || mark_is_open(charge->keyed_limiter->algorithm, &charge->mark))
		refund(charge->keyed_limiter, charge->key, charge, excess(charge->cost, true_cost), now);
	return true_cost > charge->cost ? overdraw(*charge, true_cost - charge->cost, now) : 0;
}

int ps_keyed_limiter_adjust(struct charge *charge, enum penstock_operation operation, int64_t then_unix_ns,
                            struct moment now)
{
	struct transaction txn;
	txn_begin(&txn, charge, now);
	now = txn.request.now;
	const bool stores = algorithm_stores(txn.limit, &txn.request);
	const int error = !stores || txn_has_room(&txn) ? 0 : table_full_error(txn.lock.table);
	if (stores && !error) {
		const struct penstock_mark past = ps_algorithm_past_mark(txn.limit, then_unix_ns, now);
		ps_algorithm_adjust(txn.limit, txn_writable_state(&txn), operation, charge->cost,
		                    then_unix_ns ? &past : NULL, now);
		*refund_tally(charge->keyed_limiter, charge->key) += least(charge->cost, PENSTOCK_COUNT_MAX);
	}
	txn.request.cost = 0;
	const uint64_t remaining = algorithm_check(txn.limit, txn_state(&txn), &txn.request).remaining;
	charge->decision = (struct penstock_decision){ error ? PENSTOCK_UNAVAILABLE : PENSTOCK_ALLOW, remaining, 0, 0 };
	charge->refill_ns = algorithm_refill_time(txn.limit, txn_state(&txn), &txn.request, remaining);
	unlock_key(&txn.lock);
	return error;
}

bool ps_keyed_limiter_cancel(const struct charge *charge, struct moment now)
{
	return refund(charge->keyed_limiter, charge->key, charge, charge->cost, now);
}

void ps_keyed_limiter_refund(struct keyed_limiter *limiter, struct key key, uint64_t amount, struct moment now)
{
	refund(limiter, key, NULL, amount, now);
}

void ps_keyed_limiter_extend_queue(struct keyed_limiter *limiter, struct key key, uint64_t lasts_ns, struct moment now)
{
	const struct key_lock lock = lock_key(limiter, key);
	if (lock.entry) {
		union state *state = entry_state(lock.entry);
		struct own_limit room;
		const struct limit *limit = limit_list_limit_of(&limiter->list, state, &room);
		if (limit_is_bucket(limit) && !limit->unlimited)
			ps_bucket_extend_queue(limit, state, now.monotonic_ns + (int64_t)least(lasts_ns, DRAIN_MAX_NS));
	}
	unlock_key(&lock);
}

static void move_locked(struct keyed_limiter *from, struct entry *source, struct transaction *target)
{
	struct keyed_limiter *to = target->charge->keyed_limiter;
	const struct moment now = target->request.now;
	union state *state = entry_state(source);
	struct own_limit room;
	const struct limit *limit = limit_list_limit_of(&from->list, state, &room);
	if (algorithm_expiry(limit, state, now) <= algorithm_time(from->algorithm, now) || !txn_has_room(target))
		return;
	const bool is_new = !target->lock.entry;
	union state *moved = txn_writable_state(target);
	if (is_new)
		ps_algorithm_migrate(limit, state, target->limit, moved, now);
	else
		ps_algorithm_overdraw(target->limit, moved, ps_algorithm_used(limit, state, now), now);
	limit_list_assign(&to->list, moved, target->limit_index, target->limit, ++to->rate_changes);
	algorithm_clear(limit, state, from->list.state_bytes);
	*refund_tally(from, target->charge->key) += PENSTOCK_COUNT_MAX;
}

void ps_keyed_limiter_move(struct keyed_limiter *from, struct keyed_limiter *to, struct key key, uint32_t limit_index,
                           struct moment now)
{
	assert(from != to && from->algorithm == to->algorithm);
	/* Limiters are locked in the order of their addresses, as in a decision. */
	const bool from_first = (uintptr_t)from < (uintptr_t)to;
	struct charge charge = { to, key, .limit_index = limit_index };
	struct transaction target;
	if (!from_first)
		txn_begin(&target, &charge, now);
	const struct key_lock source = lock_key(from, key);
	if (from_first)
		txn_begin(&target, &charge, now);
	if (source.entry)
		move_locked(from, source.entry, &target);
	unlock_key(&source);
	unlock_key(&target.lock);
}

void ps_keyed_limiter_reset(struct keyed_limiter *limiter, struct key key)
{
	const struct key_lock lock = lock_key(limiter, key);
	if (lock.entry) {
		if (!ps_window_reset(&limiter->only, entry_state(lock.entry)))
			algorithm_clear(&limiter->only, entry_state(lock.entry), limiter->list.state_bytes);
		*refund_tally(limiter, key) += PENSTOCK_COUNT_MAX;
	}
	unlock_key(&lock);
}
