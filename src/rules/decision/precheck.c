/* Before a request takes a place in a queue or a permit, every rule gets the chance to refuse it. Nothing is charged. A
 * rate is checked here only if the request may wait, since otherwise the charge itself tells soon enough. */
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

/* A refused check is repeated as a real charge, because a refusal counts as demand on a key that is warming up. */
static bool local_rates_allow(struct evaluation *eval)
{
	if (!eval->local_count || ps_keyed_limiter_decide(eval->locals, eval->local_count, eval->now, false))
		return true;
	if (!ps_keyed_limiter_decide(eval->locals, eval->local_count, eval->now, true))
		return false;
	ps_refund_locals(eval, eval->now);
	return true;
}

enum stage ps_stage_precheck(struct evaluation *eval)
{
	struct slow_path *slow = eval->slow;
	if (eval->caller->engine->is_replaced)
		ps_redirect_charges(eval);
	eval->asked_store = slow->has_prechecked = false;
	const bool needs_permit = ps_guards_precheck(eval);
	const bool must_see_keys = slow->key_quotas && !eval->is_refused && ps_key_quotas_claim(eval);
	if (eval->is_refused || eval->is_read_only)
		return STAGE_CHARGE;
	if (!needs_permit && !slow->waits && !must_see_keys) { /* there is nothing to wait for */
		ps_breakers_enter(eval);
		return STAGE_CHARGE;
	}

	const bool meets_queue = slow->waits && ps_waits_precheck(eval);
	/* With a single rule, the charge itself reserves the slot, and there are no other charges to hold back. */
	const bool may_queue = meets_queue || (slow->waits && (eval->part_count > 1 || slow->guards));
	if ((needs_permit || may_queue) && !local_rates_allow(eval))
		return ps_conclude(eval, eval->now);
	if (eval->shared_count && !ps_waits_find_queued(eval) &&
	    (must_see_keys || (may_queue && ps_waits_need_store(eval)) || ps_permits_will_wait(eval)))
		return ps_ask_store(eval, eval->shareds, eval->shared_count, true, STAGE_PRECHECK_REPLY);
	return may_queue ? STAGE_RESERVE : STAGE_PERMIT;
}

enum stage ps_stage_precheck_reply(struct evaluation *eval)
{
	for (struct penstock_store_charge *charge = eval->shareds; charge < eval->shareds + eval->shared_count;
	     charge++) {
		if (charge->shadow) {
			charge->decision = ps_allow_unlimited;
			charge->unasked = true;
		}
		eval->asked_store |= charge->decision.verdict != PENSTOCK_ALLOW;
	}
	if (eval->asked_store)
		return ps_conclude(eval, eval->now);
	eval->slow->has_prechecked = true;
	ps_key_quotas_check(eval);
	return eval->is_refused ? STAGE_CHARGE : STAGE_RESERVE;
}
