/* One charge while its key is held: open the hearing, judge, record, close. */
#pragma once

#include "core/hold.h"

struct hearing {
	struct charge *charge;
	struct hold hold;
	const struct limit *limit;
	enum shape shape;
	struct ask ask;
	int64_t lag_ns;
	struct penstock_decision decision;
};

static inline const union state *hearing_state(const struct hearing *hearing)
{
	static const union state new_key;
	return LIKELY(hearing->hold.entry) ? entry_state(hearing->hold.entry) : &new_key;
}

static inline void hearing_open(struct hearing *hearing, struct charge *charge, struct moment now)
{
	struct ledger *ledger = charge->ledger;
	const struct hold hold = hold_key(ledger, charge->key);
	const struct terms *terms = &ledger->terms;
	/* An index from before a change may be past the end. */
	const uint32_t index = charge->limit_index < terms->count ? charge->limit_index : 0;
	const struct limit *limit = &terms->limits[index];
	const int64_t lag_ns = LIKELY(hold.entry) ? 0 : lag_behind(hold.table, algorithm_time(ledger->algorithm, now));
	now = (struct moment){ now.monotonic_ns + lag_ns, now.unix_ns + lag_ns };
	if (hold.entry && UNLIKELY(terms_index_of(terms, entry_state(hold.entry)) != index))
		ps_hold_switch(ledger, hold.entry, limit, now);

	hearing->charge = charge;
	hearing->hold = hold;
	hearing->limit = limit;
	hearing->shape = state_shape(limit, hearing_state(hearing));
	hearing->ask = (struct ask){ charge->cost, charge->headroom, limit->flow.max_wait_ns, now };
	hearing->lag_ns = lag_ns;
}

/* Returns: whether the key is there, or can be added. */
static inline bool hearing_has_room(const struct hearing *hearing)
{
	return LIKELY(hearing->hold.entry) ||
	       ps_hold_make_room(hearing->charge->ledger, hearing->hold.table, hearing->charge->key, hearing->ask.now);
}

/* The state to charge, once hearing_has_room(). */
static inline union state *hearing_own_state(struct hearing *hearing)
{
	if (UNLIKELY(!hearing->hold.entry))
		hearing->hold.entry = ps_hold_add(hearing->charge->ledger, hearing->hold.table, hearing->charge->key,
		                                  hearing->limit, hearing->ask.now);
	return entry_state(hearing->hold.entry);
}

/* Returns: whether it is allowed. */
static inline bool hearing_judge(enum shape shape, struct hearing *hearing)
{
	decision_store(&hearing->decision, shape_check(shape, hearing->limit, hearing_state(hearing), &hearing->ask));
	if (hearing->decision.verdict != PENSTOCK_ALLOW)
		return false;
	if (!shape_stores(shape, hearing->limit, &hearing->ask) || LIKELY(hearing_has_room(hearing)))
		return true;
	hearing->decision = (struct penstock_decision){ PENSTOCK_UNAVAILABLE, 0, 0, 0 };
	return false;
}

/* Returns: whether it was charged. */
static inline bool hearing_record(enum shape shape, struct hearing *hearing, bool all_allowed)
{
	if (!all_allowed && hearing->hold.entry)
		shape_note_refusal(shape, hearing->limit, entry_state(hearing->hold.entry), &hearing->ask,
		                   hearing->decision);
	if (!all_allowed || !shape_stores(shape, hearing->limit, &hearing->ask))
		return false;
	decision_store(&hearing->decision, shape_charge(shape, hearing->limit, hearing_own_state(hearing),
	                                                &hearing->ask, hearing->decision));
	return true;
}

static inline struct penstock_decision hearing_close(const struct hearing *hearing)
{
	hold_release_as(&hearing->hold, hearing->decision.verdict != PENSTOCK_ALLOW);
	return decision_delayed(hearing->decision, hearing->lag_ns);
}

static inline _Atomic uint64_t *refund_tally(struct ledger *ledger, struct key key)
{
	return &ledger->refund_tallies[key.low % REFUND_TALLIES];
}

/* Added to a mark's rate_tag, so that the mark is void after any change of the key's rate. */
static inline uint64_t rate_stamp(const struct ledger *ledger, const void *state)
{
	return ledger_rate_changes(ledger, state) * UINT64_C(0xd6e8feb86659fd93);
}
