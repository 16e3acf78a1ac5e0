/* Changing what a key has been charged, after the decision. */
#include <string.h>

#include "core/hearing.h"

/* marked: NULL to give back the latest charges. */
static void refund(struct ledger *ledger, struct key key, const struct charge *marked, uint64_t amount,
                   struct moment now)
{
	const struct hold hold = hold_key(ledger, key);
	if (hold.entry) {
		union state *state = entry_state(hold.entry);
		const struct limit *limit = terms_limit_of(&ledger->terms, state);
		const uint64_t tally = atomic_fetch_add(refund_tally(ledger, key), least(amount, PENSTOCK_COUNT_MAX));
		if (marked) {
			struct penstock_mark mark = marked->mark;
			mark.rate_tag -= rate_stamp(ledger, state);
			ps_algorithm_refund(limit, state, &mark, amount, tally - marked->refund_tally, now);
		} else {
			ps_algorithm_refund(limit, state, NULL, amount, REFUNDS_UNKNOWN, now);
		}
	}
	hold_release(&hold);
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

void ps_ledger_reset(struct ledger *ledger, struct key key)
{
	const struct hold hold = hold_key(ledger, key);
	if (hold.entry) {
		memset(entry_state(hold.entry), 0, ledger->terms.state_bytes);
		*refund_tally(ledger, key) += PENSTOCK_COUNT_MAX;
	}
	hold_release(&hold);
}
