/* Before a request takes a place in a queue or a permit, every rule gets the chance to refuse it. Nothing is charged.
 * The rules are only asked where the charge itself would come too late to tell. */
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

/* A refusal is repeated for real, because it counts as demand on a key that is warming up. */
static bool local_rates_allow(struct penstock_receipt *receipt)
{
	if (!receipt->local_count ||
	    ps_keyed_limiter_decide(receipt->locals, receipt->local_count, receipt->now, false))
		return true;
	if (!ps_keyed_limiter_decide(receipt->locals, receipt->local_count, receipt->now, true))
		return false;
	ps_refund_locals(receipt, receipt->now);
	return true;
}

enum stage ps_stage_precheck(struct penstock_receipt *receipt)
{
	struct slow_path *slow = receipt->slow;
	ps_redirect_charges(receipt);
	receipt->asked_store = slow->has_prechecked = false;
	const bool needs_permit = ps_guards_precheck(receipt);
	const bool must_see_keys = !receipt->is_refused && ps_key_quotas_claim(receipt);
	if (receipt->is_refused || receipt->is_read_only)
		return STAGE_CHARGE;

	const bool meets_queue = ps_waits_precheck(receipt);
	/* A lone rule's charge is its place in the queue, so there is nothing to keep apart from it. */
	const bool may_queue = meets_queue || (slow->waits && (receipt->part_count > 1 || slow->guards));
	if ((needs_permit || may_queue) && !local_rates_allow(receipt))
		return ps_conclude(receipt, receipt->now);
	if (receipt->shared_count && !ps_waits_are_queued(receipt) &&
	    (must_see_keys || (may_queue && ps_waits_need_store(receipt)) || ps_permits_will_wait(receipt)))
		return ps_ask_store(receipt, receipt->shareds, receipt->shared_count, true, STAGE_PRECHECK_REPLY);
	return may_queue ? STAGE_RESERVE : STAGE_PERMIT;
}

enum stage ps_stage_precheck_reply(struct penstock_receipt *receipt)
{
	for (struct penstock_store_charge *charge = receipt->shareds; charge < receipt->shareds + receipt->shared_count;
	     charge++) {
		if (charge->shadow) {
			charge->decision = ps_allow_unlimited;
			charge->unasked = true;
		}
		receipt->asked_store |= charge->decision.verdict != PENSTOCK_ALLOW;
	}
	if (receipt->asked_store)
		return ps_conclude(receipt, receipt->now);
	receipt->slow->has_prechecked = true;
	ps_key_quotas_check(receipt);
	if (receipt->is_refused)
		return STAGE_CHARGE;
	return STAGE_RESERVE;
}
