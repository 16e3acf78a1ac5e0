/* Changing what a key has been charged, after the decision. */
#include <string.h>

#include "core/hearing.h"

/* marked: NULL to give back the latest charges. Returns: for a bucket, whether any came back. */
static bool refund(struct ledger *ledger, struct key key, const struct charge *marked, uint64_t amount,
                   struct moment now)
{
	const struct hold hold = hold_key(ledger, key);
	bool has_fallen = false;
	if (hold.entry) {
		union state *state = entry_state(hold.entry);
		const struct limit *limit = terms_limit_of(&ledger->terms, state);
		const uint128 level = bucket_stored_level(&limit->flow, &state->bucket);
		const uint64_t tally = atomic_fetch_add(refund_tally(ledger, key), least(amount, PENSTOCK_COUNT_MAX));
		if (marked) {
			struct penstock_mark mark = marked->mark;
			mark.rate_tag -= rate_stamp(ledger, state);
			ps_algorithm_refund(limit, state, &mark, amount, tally - marked->refund_tally, now);
		} else {
			ps_algorithm_refund(limit, state, NULL, amount, REFUNDS_UNKNOWN, now);
		}
		has_fallen = bucket_stored_level(&limit->flow, &state->bucket) < level;
	}
	hold_release(&hold);
	return has_fallen;
}

static int overdraw(struct charge charge, uint64_t amount, struct moment now)
{
	struct hearing hearing;
	hearing_open(&hearing, &charge, now);
	const int error =
	        hearing.limit->unlimited || hearing_has_room(&hearing) ? 0 : table_shortage(hearing.hold.table);
	if (!error && !hearing.limit->unlimited)
		ps_algorithm_overdraw(hearing.limit, hearing_own_state(&hearing), amount, hearing.ask.now);
	hold_release(&hearing.hold);
	return error;
}

int ps_ledger_settle(const struct charge *charge, uint64_t true_cost, struct moment now)
{
	if (true_cost < charge->cost)
		refund(charge->ledger, charge->key, charge, charge->cost - true_cost, now);
	return true_cost > charge->cost ? overdraw(*charge, true_cost - charge->cost, now) : 0;
}

bool ps_ledger_withdraw(const struct charge *charge, struct moment now)
{
	return refund(charge->ledger, charge->key, charge, charge->cost, now);
}

void ps_ledger_refund(struct ledger *ledger, struct key key, uint64_t amount, struct moment now)
{
	refund(ledger, key, NULL, amount, now);
}

void ps_ledger_prolong(struct ledger *ledger, struct key key, uint64_t lasts_ns, struct moment now)
{
	const struct hold hold = hold_key(ledger, key);
	if (hold.entry) {
		union state *state = entry_state(hold.entry);
		const struct limit *limit = terms_limit_of(&ledger->terms, state);
		if (limit_is_bucket(limit) && !limit->unlimited)
			ps_bucket_prolong(limit, state, now.monotonic_ns + (int64_t)least(lasts_ns, DRAIN_MAX_NS));
	}
	hold_release(&hold);
}

static void move_held(struct ledger *from, struct entry *source, struct hearing *target)
{
	struct ledger *to = target->charge->ledger;
	const struct moment now = target->ask.now;
	union state *state = entry_state(source);
	const struct limit *limit = terms_limit_of(&from->terms, state);
	if (algorithm_expiry(limit, state, now) <= algorithm_time(from->algorithm, now) || !hearing_has_room(target))
		return;
	const bool is_new = !target->hold.entry;
	union state *moved = hearing_own_state(target);
	if (is_new)
		ps_algorithm_carry(limit, state, target->limit, moved, now);
	else
		ps_algorithm_overdraw(target->limit, moved, ps_algorithm_used(limit, state, now), now);
	terms_assign(&to->terms, moved, target->limit, ++to->rate_changes);
	memset(state, 0, from->terms.state_bytes);
	*refund_tally(from, target->charge->key) += PENSTOCK_COUNT_MAX;
}

void ps_ledger_move(struct ledger *from, struct ledger *to, struct key key, uint32_t limit_index, struct moment now)
{
	/* Ledgers are held in the order of their addresses, as in a decision. */
	const bool from_first = (uintptr_t)from < (uintptr_t)to;
	struct charge charge = { to, key, .limit_index = limit_index };
	struct hearing target;
	if (!from_first)
		hearing_open(&target, &charge, now);
	const struct hold source = hold_key(from, key);
	if (from_first)
		hearing_open(&target, &charge, now);
	if (source.entry)
		move_held(from, source.entry, &target);
	hold_release(&source);
	hold_release(&target.hold);
}

void ps_ledger_reset(struct ledger *ledger, struct key key)
{
	const struct hold hold = hold_key(ledger, key);
	if (hold.entry) {
		memset(entry_state(hold.entry), 0, ledger->terms.state_bytes);
		*refund_tally(ledger, key) += PENSTOCK_COUNT_MAX;
	}
	hold_release(&hold);
}
