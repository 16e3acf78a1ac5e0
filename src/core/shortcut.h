/* The commonest decision: a known key that is not being refused, in a ledger whose only limit has a shape. It is few
 * enough instructions to run while the CPU reads its clock. */
#ifndef PENSTOCK_CORE_SHORTCUT_H
#define PENSTOCK_CORE_SHORTCUT_H

#include "core/hold.h"

/* Returns: whether the key is now locked. If not, the decision needs ps_ledger_take(). */
static inline bool shortcut_open(enum shape shape, const struct ledger *ledger, const struct sighting *seen,
                                 struct moment now)
{
	if (shape == SHAPE_OTHER || RARELY(!seen->entry) || RARELY(seen->version & ENTRY_FLAGS) ||
	    RARELY(!entry_try_lock(seen->entry, seen->version)))
		return false;
	if (USUALLY(ledger_shape(ledger) == shape && !lag_behind(seen->table, shape_time(shape, NULL, now)) &&
	            state_is_in_shape(shape, &ledger->only, entry_state(seen->entry))))
		return true;
	entry_unlock(seen->entry);
	return false;
}

static inline struct penstock_decision shortcut_take(enum shape shape, const struct ledger *ledger, union state *state,
                                                     uint64_t cost, struct moment now)
{
	const struct limit *limit = &ledger->only;
	const struct ask ask = { cost, 0, limit->flow.max_wait_ns, now };
	const struct penstock_decision decision = shape_check(shape, limit, state, &ask);
	return USUALLY(decision.verdict == PENSTOCK_ALLOW) && USUALLY(cost)
	               ? shape_charge(shape, limit, state, &ask, decision)
	               : decision_copy(decision);
}

static inline void shortcut_close(const struct sighting *seen, enum penstock_verdict latest)
{
	entry_unlock_from(seen->entry, seen->version, latest != PENSTOCK_ALLOW);
}

#endif
