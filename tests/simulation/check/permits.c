/* A concurrency limit is never passed, and no permit leaks. */
#include "simulation/check/check.h"

/* A holder that cannot reach Redis loses its lease. Until then it is counted, even if Redis loses its data. */
static bool surely_holds(const struct call *holder, unsigned rule, struct instant at)
{
	const bool has_lease = plan.rules[rule].on_failure == REFUSE && at.ns < holder->asked.ns + LEASE_NS;
	return would_charge(holder) && is_admitted(holder) && !is_before(at, holder->answered) &&
	       is_before(at, holder->ended) &&
	       (plan.rules[rule].is_local || has_lease ||
	        fault_plan_outlook(holder->process->node, holder->asked.ns, at.ns).is_calm);
}

static bool may_be_ahead(const struct call *other, const struct call *call, unsigned rule)
{
	if (other == call || !is_before(other->asked, call->answered))
		return false;
	if (plan.rules[rule].is_local)
		return is_before(call->asked, other->ended);
	const struct outlook outlook = fault_plan_outlook(other->process->node, other->asked.ns, other->ended.ns);
	return call->asked.ns <= outlook.over_ns + (outlook.is_calm ? 0 : LEASE_NS);
}

/* Redis counts as failed for up to a lease after nodes find that their keys are in another server, or gone. */
static bool may_be_recounting(const struct call *call)
{
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count;
	     fault++) {
		if ((fault->kind != WIPE && fault->kind != FAILOVER) || call->answered.ns < fault->from_ns)
			continue;
		const struct outlook outlook = fault_plan_outlook(call->process->node, fault->from_ns, fault->until_ns);
		if (call->asked.ns < outlook.over_ns + LEASE_NS + SECOND)
			return true;
	}
	return false;
}

void check_permits(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	const bool is_calm = planned->is_local || (outlook_of(call).is_calm && !may_be_recounting(call));
	const bool is_refused = is_judged(call, rule) && call->outcomes[rule].verdict != PENSTOCK_ALLOW;
	int64_t holders = 0, rivals = 0;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++) {
		if (!count_together(other, call, rule))
			continue;
		holders += other != call && surely_holds(other, rule, call->answered);
		rivals += is_refused && may_be_ahead(other, call, rule);
	}
	if (is_counted(call, rule) && (is_calm || planned->on_failure == REFUSE)) {
		reach.permits++;
		promise(holders < loosest_quota(planned).count, call, rule, "gave a permit while %ld were held",
		        holders);
	}
	if (is_refused && is_calm && outlook_of(call).is_calm) {
		reach.permit_refusals++;
		promise(rivals >= tightest_quota(planned).count, call, rule,
		        "refused a permit, though at most %ld were held or awaited", rivals);
	}
}
