/* `block_for`. A lockout is a limit of one request per block_for, and locking a key out charges it that one. A request
 * checks it with a cost of 0 and a headroom of 1, which is refused while the key is locked out.
 *
 * Under a rule that counts failures, the rate also counts the calls in flight, so guessing in parallel gains nothing.
 * Only the second count, which has the final failures alone, locks a key out. */
#include <stdlib.h>

#include "rules/decision/follow_up.h"
#include "rules/decision/guard_stage.h"
#include "util/buffer.h"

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

void ps_lockout_check(const struct evaluation *eval, struct guard_part *guard, struct keyed_limiter *lockouts,
                      struct key key)
{
	struct charge lockout = { lockouts, key, .headroom = 1 };
	if (!ps_keyed_limiter_decide(&lockout, 1, eval->now, false))
		ps_guard_decide(guard, lockout.decision);
}

/* Returns: false if there is no room for the key. */
static bool lock_out_locally(const struct evaluation *eval, const struct rule_part *part, struct moment now)
{
	if (ps_keyed_limiter_take(part->guard->state->lockouts, part->local->key, 1, now).verdict ==
	    PENSTOCK_UNAVAILABLE)
		return false;
	ps_journal_event(eval, part, JOURNAL_LOCKOUT, now);
	return true;
}

static void unlock(const struct evaluation *eval, const struct guard_part *guard)
{
	if (guard->shared_lockout)
		eval->caller->store->methods->reset(eval->caller->store, guard->shared_lockout);
	else if (guard->state->lockouts)
		ps_keyed_limiter_reset(guard->state->lockouts, part_hash(eval, guard->part));
}

/* ---- Failures ---- */

struct penstock_store_charge ps_failures_in_store(const struct evaluation *eval, const struct rule_part *part)
{
	struct penstock_store_charge charge = *part->shared;
	charge.rule = &part->guard->state->failures_in_store;
	charge.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_FAILURES];
	charge.key = part->key;
	charge.cost = part->cost;
	charge.headroom = 0;
	charge.max_wait_ns = 0;
	charge.shadow = charge.needs_fresh = true;
	return charge;
}

static struct charge local_failures(const struct evaluation *eval, const struct rule_part *part, uint64_t cost)
{
	struct charge charge = *part->local;
	charge.cost = ps_rule_limiter_redirect(part_state(eval, part)->limiters[LIMITER_FAILURES],
	                                       part->limit_index ? &part->rule->limits[part->limit_index] : NULL, cost,
	                                       &charge);
	charge.headroom = 0;
	charge.max_wait_ns = 0;
	return charge;
}

/* Whether the failure that got this decision leaves no room for the cheapest request. */
static bool is_last_failure(const struct rule *rule, struct penstock_decision decision)
{
	return decision.verdict == PENSTOCK_DENY ||
	       (decision.verdict == PENSTOCK_ALLOW &&
	        decision.remaining < greatest(greatest(rule->fixed_cost, rule->unit_cost), 1));
}

/* A failure on its way to the store. The lockout goes along so that it can be charged afterwards. */
struct failure_call {
	struct follow_up follow_up;
	const struct rule *rule;
	struct penstock_store_charge charges[2]; /* the failure, then the lockout */
	char key[];
};

static void end_failure_call(struct follow_up *follow_up, bool is_answered)
{
	struct failure_call *call = CONTAINER_OF(follow_up, struct failure_call, follow_up);
	struct penstock_store *store = follow_up->caller->store;
	if (is_answered && is_last_failure(call->rule, call->charges[0].decision))
		store->methods->settle(store, &call->charges[1], 1);
	free(call);
}

/* If memory is short, the failure counts only against the rate. */
static void count_failure_in_store(const struct evaluation *eval, const struct rule_part *part, uint64_t cost)
{
	struct failure_call *call = malloc(sizeof(*call) + part->key.length);
	if (!call)
		return;
	*call = (struct failure_call){ .follow_up.end = end_failure_call,
		                       .rule = part->rule,
		                       .charges = { ps_failures_in_store(eval, part),
		                                    ps_lockout_in_store(eval, part) } };
	put_text(call->key, part->key);
	call->charges[0].key.bytes = call->charges[1].key.bytes = call->key;
	call->charges[0].cost = cost;
	call->charges[1].shadow = true;
	ps_follow_up_submit(eval, &call->follow_up, call->charges, LENGTH_OF(call->charges));
}

void ps_lockout_count_failure(const struct evaluation *eval, const struct rule_part *part, uint64_t cost,
                              struct moment now)
{
	cost = least(cost, limit_capacity(part_limit(part)));
	if (part->shared) {
		count_failure_in_store(eval, part, cost);
		return;
	}
	struct charge failure = local_failures(eval, part, cost);
	if (ps_keyed_limiter_decide(&failure, 1, now, true)) {
		struct rule_part journaled = *part;
		journaled.limiter_kind = LIMITER_FAILURES;
		ps_journal_settlement(eval, &journaled, (int64_t)cost, now);
	}
	if (is_last_failure(part->rule, failure.decision))
		lock_out_locally(eval, part, now);
}

/* Returns: whether one of the key's failures was still on its way. */
static bool cancel_failure_call(const struct evaluation *eval, const struct rule_part *part)
{
	LIST_FOR_EACH (struct follow_up, follow_up, &eval->caller->follow_ups, link) {
		const struct failure_call *call = CONTAINER_OF(follow_up, struct failure_call, follow_up);
		if (follow_up->end == end_failure_call && call->rule == part->rule &&
		    text_equal(call->charges[0].key, part->key)) {
			ps_follow_up_cancel(follow_up);
			return true;
		}
	}
	return false;
}

void ps_lockout_retract_failure(const struct evaluation *eval, const struct rule_part *part, struct moment now)
{
	if (part->local) {
		const struct charge failure = local_failures(eval, part, part->cost);
		ps_keyed_limiter_refund(failure.keyed_limiter, failure.key, failure.cost, now);
	} else if (cancel_failure_call(eval, part)) {
		return;
	} else {
		const struct penstock_store_charge failure = ps_failures_in_store(eval, part);
		eval->caller->store->methods->refund(eval->caller->store, &failure);
	}
	unlock(eval, part->guard);
}

bool ps_lockout_may_be_busy(const struct rule_part *part)
{
	return part_counts_failures(part) && !guard_refuses(part->guard) && part->decision->verdict == PENSTOCK_DENY &&
	       part->decision->retry_after_ns > BUSY_KEY_RETRY_NS &&
	       part->decision == (part->local ? &part->local->decision : &part->shared->decision) &&
	       !*part_headroom(part);
}

void ps_lockout_note_busy(const struct rule_part *part)
{
	(part->local ? &part->local->decision : &part->shared->decision)->retry_after_ns = BUSY_KEY_RETRY_NS;
	*(part->local ? &part->local->refill_ns : &part->shared->refill_ns) = BUSY_KEY_RETRY_NS;
}

/* ---- Refusals ---- */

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

/* For a shared rule, details.c asks the store. */
static void check_if_busy(const struct evaluation *eval, const struct rule_part *part, struct moment now)
{
	if (!part->local || !ps_lockout_may_be_busy(part))
		return;
	struct charge failures = local_failures(eval, part, part->cost);
	if (ps_keyed_limiter_decide(&failures, 1, now, false))
		ps_lockout_note_busy(part);
}

void ps_lockout_conclude(const struct evaluation *eval, struct guard_part *guard, struct moment now)
{
	if (guard->shared_lockout && !eval->asked_store)
		return;
	if (guard->shared_lockout && guard->shared_lockout->decision.verdict != PENSTOCK_ALLOW) {
		ps_guard_decide(guard, guard->shared_lockout->decision);
		guard->is_unchecked = guard->decision.verdict == PENSTOCK_UNAVAILABLE;
	}
	if (guard_counts_failures(guard->part->rule->guard)) {
		check_if_busy(eval, guard->part, now);
		return;
	}
	if (guard->decision.verdict == PENSTOCK_DENY || !has_hit_limit(eval, guard->part))
		return;
	if (guard->shared_lockout)
		lock_out_in_store(eval, guard, now);
	else if (!lock_out_locally(eval, guard->part, now))
		return;
	const int64_t block_for_ns = guard->part->rule->guard->lockout.limit.period_ns;
	ps_guard_decide(guard, (struct penstock_decision){ PENSTOCK_DENY, .retry_after_ns = block_for_ns });
}

void ps_lockout_lift(const struct evaluation *eval, const struct guard_part *guard)
{
	const struct rule_part *part = guard->part;
	unlock(eval, guard);
	if (part_counts_failures(part) && part->local) {
		const struct charge failures = local_failures(eval, part, 0);
		ps_keyed_limiter_reset(failures.keyed_limiter, failures.key);
	} else if (part_counts_failures(part)) {
		const struct penstock_store_charge failures = ps_failures_in_store(eval, part);
		eval->caller->store->methods->reset(eval->caller->store, &failures);
	}
}
