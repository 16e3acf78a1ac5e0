/* Before a request takes a place in a queue or a permit, every rule gets the chance to refuse it. Nothing is charged.
 * The rules are only asked where the charge itself would come too late to tell. */
#include "rules/guard/permits.h"
#include "rules/wait/stage.h"

/* A refusal is repeated for real, because it counts as demand on a key that is warming up. */
static bool local_rates_allow(struct penstock_receipt *receipt)
{
	if (!receipt->local_count || ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now, false))
		return true;
	if (!ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now, true))
		return false;
	ps_give_back_locals(receipt, receipt->now);
	return true;
}

enum stage ps_stage_look(struct penstock_receipt *receipt)
{
	struct progress *progress = receipt->progress;
	ps_follow_usages(receipt);
	receipt->asked_store = progress->has_looked = false;
	const bool needs_permit = ps_guards_look(receipt);
	const bool must_see_keys = !receipt->barred && ps_rations_claim(receipt);
	if (receipt->barred || receipt->looks)
		return STAGE_CHARGE;

	const bool meets_queue = ps_waits_look(receipt);
	/* A lone rule's charge is its place in the queue, so there is nothing to keep apart from it. */
	const bool may_queue = meets_queue || (progress->waits && (receipt->part_count > 1 || progress->guards));
	if ((needs_permit || may_queue) && !local_rates_allow(receipt))
		return ps_conclude(receipt, receipt->now);
	if (receipt->shared_count && !ps_waits_are_queued(receipt) &&
	    (must_see_keys || (may_queue && ps_waits_need_store(receipt)) || ps_permits_will_wait(receipt)))
		return ps_ask_store(receipt, receipt->shareds, receipt->shared_count, true, STAGE_LOOKED);
	return may_queue ? STAGE_RESERVE : STAGE_PERMIT;
}

enum stage ps_stage_looked(struct penstock_receipt *receipt)
{
	for (struct penstock_store_charge *charge = receipt->shareds; charge < receipt->shareds + receipt->shared_count;
	     charge++) {
		if (charge->shadow) {
			charge->decision = ps_no_objection;
			charge->unasked = true;
		}
		receipt->asked_store |= charge->decision.verdict != PENSTOCK_ALLOW;
	}
	if (receipt->asked_store)
		return ps_conclude(receipt, receipt->now);
	receipt->progress->has_looked = true;
	ps_rations_check(receipt);
	if (receipt->barred)
		return STAGE_CHARGE;
	return STAGE_RESERVE;
}
