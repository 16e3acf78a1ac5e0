/* A ledger's decisions: hold every key, judge, then charge all or none. */
#include "core/hearing.h"
#include "core/peek.h"

static inline bool is_refused_again(struct charge *charge, struct moment now)
{
	const struct ledger *ledger = charge->ledger;
	const struct table *table = ledger_table(ledger);
	const struct sighting seen = table_sight(table, table_start(table, charge->key), charge->key);
	const enum shape shape = ledger_shape(ledger);
	const struct ask ask = { charge->cost, charge->headroom, 0, now };
	return seen.version & ENTRY_REFUSING &&
	       CALL_IN_SHAPE(shape, peek_refuses, ledger, &seen, ask, &charge->decision, charge);
}

static inline bool conclude(enum shape shape, struct hearing *hearing, bool all_allowed, bool commit)
{
	struct charge *charge = hearing->charge;
	const uint64_t uncharged_remaining = hearing->decision.remaining;
	const bool charged = commit && hearing_record(shape, hearing, all_allowed);
	const union state *state = hearing_state(hearing);
	struct penstock_mark mark = NO_MARK;
	if (charged) {
		mark = shape_mark(shape, hearing->limit, state, &hearing->ask, hearing->decision.wait_ns);
		mark.rate_tag += rate_stamp(charge->ledger, state);
	}
	const int64_t refill_ns =
	        shape_refill_time(shape, hearing->limit, state, &hearing->ask, hearing->decision.remaining);
	charge->refund_tally = *refund_tally(charge->ledger, charge->key);
	decision_store(&charge->decision, hearing_close(hearing));
	charge->uncharged_remaining = uncharged_remaining;
	charge->mark = mark;
	charge->refill_ns = refill_ns ? refill_ns + hearing->lag_ns : 0;
	return all_allowed;
}

static inline bool hear_alone(enum shape shape, struct hearing *hearing, bool commit)
{
	return conclude(shape, hearing, hearing_judge(shape, hearing), commit);
}

__attribute__((flatten, noinline)) static bool decide_one(struct charge *charge, struct moment now, bool commit)
{
	if (is_refused_again(charge, now))
		return false;
	struct hearing hearing;
	hearing_open(&hearing, charge, now);
	return CALL_IN_SHAPE(hearing.shape, hear_alone, &hearing, commit);
}

__attribute__((flatten, noinline)) static bool decide_several(struct charge *charges, size_t count, struct moment now,
                                                              bool commit)
{
	/* Every thread takes ledgers in the order of their addresses, so none can wait for another in a circle. */
	struct hearing hearings[LEDGER_CHARGES_MAX];
	for (size_t index = 0; index < count; index++) {
		size_t place = index;
		for (; place && (uintptr_t)hearings[place - 1].charge->ledger > (uintptr_t)charges[index].ledger;
		     place--)
			hearings[place].charge = hearings[place - 1].charge;
		hearings[place].charge = &charges[index];
	}
	bool all_allowed = true;
	for (struct hearing *hearing = hearings; hearing < hearings + count; hearing++) {
		hearing_open(hearing, hearing->charge, now);
		all_allowed &= CALL_IN_SHAPE(hearing->shape, hearing_judge, hearing);
	}
	for (struct hearing *hearing = hearings; hearing < hearings + count; hearing++)
		CALL_IN_SHAPE(hearing->shape, conclude, hearing, all_allowed, commit);
	return all_allowed;
}

bool ps_ledger_decide(struct charge *charges, size_t count, struct moment now, bool commit)
{
	return count == 1 ? decide_one(charges, now, commit) : decide_several(charges, count, now, commit);
}

static inline struct penstock_decision take_alone(enum shape shape, struct hearing *hearing)
{
	const struct limit *limit = hearing->limit;
	const struct ask ask = hearing->ask;
	if (shape == SHAPE_OTHER && limit->climbs && limit_is_bucket(limit) && hearing->hold.entry)
		decision_store(&hearing->decision, ps_climbing_take(limit, entry_state(hearing->hold.entry), &ask));
	else
		hearing_record(shape, hearing, hearing_judge(shape, hearing));
	return hearing_close(hearing);
}

__attribute__((flatten)) struct penstock_decision ps_ledger_take(struct ledger *ledger, struct key key, uint64_t cost,
                                                                 struct moment now)
{
	struct charge charge;
	charge_init(&charge, ledger, key, cost);
	struct hearing hearing;
	hearing_open(&hearing, &charge, now);
	return CALL_IN_SHAPE(hearing.shape, take_alone, &hearing);
}

/* How long until a denied request could go ahead, if its caller would wait for ever. */
static int64_t time_to_turn(const struct limit *limit, const union state *state, struct ask ask)
{
	ask.max_wait_ns = INT64_MAX;
	ask.cost = limit->flow.leaky ? 0 : ask.cost;
	const struct penstock_decision decision = algorithm_check(limit, state, &ask);
	return decision.wait_ns + decision.retry_after_ns;
}

static inline int64_t reserve_alone(enum shape shape, struct hearing *hearing)
{
	const bool allowed = hearing_judge(shape, hearing);
	const int64_t turn_ns = hearing->decision.verdict != PENSTOCK_DENY
	                                ? 0
	                                : later(time_to_turn(hearing->limit, hearing_state(hearing), hearing->ask),
	                                        hearing->decision.retry_after_ns) +
	                                          hearing->lag_ns;
	conclude(shape, hearing, allowed, true);
	return turn_ns;
}

__attribute__((flatten)) int64_t ps_ledger_reserve(struct charge *charge, int64_t max_wait_ns, struct moment now)
{
	struct hearing hearing;
	hearing_open(&hearing, charge, now);
	const struct flow *flow = &hearing.limit->flow;
	const int64_t own_ns = flow->leaky || flow->max_wait_ns ? flow->max_wait_ns : INT64_MAX;
	hearing.ask.max_wait_ns = earlier(own_ns, earlier(later(max_wait_ns, 0), PENSTOCK_PERIOD_MAX));
	/* A longer wait than its own may take a wide bucket out of its shape. */
	const enum shape shape =
	        flow->wide && hearing.ask.max_wait_ns > flow->max_wait_ns ? SHAPE_OTHER : hearing.shape;
	return CALL_IN_SHAPE(shape, reserve_alone, &hearing);
}

void ps_ledger_prefetch(const struct ledger *ledger, struct key key)
{
	table_fetch(ledger_table(ledger), key);
}
