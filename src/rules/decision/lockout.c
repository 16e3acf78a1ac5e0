/* `block_for`. A lockout is a limit of one request per block_for, and locking a key out charges it that one. A request
 * checks it with a cost of 0 and a headroom of 1, which is refused while the key is locked out. */
#include "rules/decision/guard_stage.h"

struct penstock_store_charge ps_lockout_in_store(const struct evaluation *eval, const struct rule_part *part)
{
	return (struct penstock_store_charge){
		.rule = &part->rule->guard->lockout.shared,
		.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_LOCKOUT],
		.key = part->key,
		.headroom = 1,
		.shadow = part->rule->public.shadow,
	};
}

void ps_lockout_check(const struct evaluation *eval, struct guard_part *guard, struct keyed_limiter *lockouts)
{
	struct charge lockout = { lockouts, part_hash(eval, guard->part), .headroom = 1 };
	if (!ps_keyed_limiter_decide(&lockout, 1, eval->now, false))
		ps_guard_decide(guard, lockout.decision);
}

/* A request that is refused only to leave room for a higher priority has not hit the limit. */
static bool has_hit_limit(const struct evaluation *eval, const struct rule_part *part)
{
	return !eval->is_read_only && part->decision->verdict == PENSTOCK_DENY && !*part_headroom(part);
}

static void lock_out_in_store(const struct evaluation *eval, const struct guard_part *guard, struct moment now)
{
	struct penstock_store *store = eval->caller->store;
	const struct key key = part_hash(eval, guard->part);
	const bool was_reported = ps_keyed_limiter_take(guard->state->lockouts, key, 1, now).verdict == PENSTOCK_DENY;
	if (!was_reported || !guard->shared_lockout->unasked)
		store->methods->settle(store, guard->shared_lockout, 1);
}

void ps_lockout_conclude(const struct evaluation *eval, struct guard_part *guard, struct moment now)
{
	if (guard->shared_lockout && !eval->asked_store)
		return;
	if (guard->shared_lockout && guard->shared_lockout->decision.verdict != PENSTOCK_ALLOW) {
		ps_guard_decide(guard, guard->shared_lockout->decision);
		guard->is_unchecked = guard->decision.verdict == PENSTOCK_UNAVAILABLE;
	}
	if (guard->decision.verdict == PENSTOCK_DENY || !has_hit_limit(eval, guard->part))
		return;
	if (guard->shared_lockout)
		lock_out_in_store(eval, guard, now);
	else if (ps_keyed_limiter_take(guard->state->lockouts, guard->part->local->key, 1, now).verdict ==
	         PENSTOCK_UNAVAILABLE)
		return;
	ps_journal_event(eval, guard->part, JOURNAL_LOCKOUT, now);
	const int64_t block_for_ns = guard->part->rule->guard->lockout.limit.period_ns;
	ps_guard_decide(guard, (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = block_for_ns });
}

void ps_lockout_lift(const struct evaluation *eval, const struct guard_part *guard)
{
	if (guard->shared_lockout)
		eval->caller->store->methods->reset(eval->caller->store, guard->shared_lockout);
	else if (guard->state->lockouts)
		ps_keyed_limiter_reset(guard->state->lockouts, part_hash(eval, guard->part));
}
