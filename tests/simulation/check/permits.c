/* A concurrency limit is never passed, and no permit leaks. */
#include "simulation/check/check.h"

/* A holder that cannot reach Redis loses its lease. Until then it is counted, even if Redis loses its data. */
static bool surely_holds(const struct call *holder, unsigned rule, struct instant at)
{
	const bool has_lease = plan.rules[rule].on_failure == REFUSE && at.ns < holder->asked.ns + LEASE_NS;
	return would_charge(holder) && is_admitted(holder) && !is_before(at, holder->answered) &&
	       is_before(at, holder->ended) &&
	       (plan.rules[rule].is_local || has_lease ||
	        fault_plan_exposure(holder->process->node, holder->asked.ns, at.ns).is_healthy);
}

static bool may_be_ahead(const struct call *other, const struct call *call, unsigned rule)
{
	if (other == call || !is_before(other->asked, call->answered))
		return false;
	if (plan.rules[rule].is_local)
		return is_before(call->asked, other->ended);
	const struct fault_exposure exposure =
	        fault_plan_exposure(other->process->node, other->asked.ns, other->ended.ns);
	return call->asked.ns <= exposure.over_ns + (exposure.is_healthy ? 0 : LEASE_NS);
}

/* Redis counts as failed for up to a lease after nodes find that their keys are in another server, or gone. */
static bool may_be_recounting(const struct call *call)
{
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count;
	     fault++) {
		if ((fault->kind != WIPE && fault->kind != FAILOVER) || call->answered.ns < fault->from_ns)
			continue;
		const struct fault_exposure exposure =
		        fault_plan_exposure(call->process->node, fault->from_ns, fault->until_ns);
		if (call->asked.ns < exposure.over_ns + LEASE_NS + SECOND)
			return true;
	}
	return false;
}

void check_permits(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	const bool is_healthy = planned->is_local || (exposure_of(call).is_healthy && !may_be_recounting(call));
	const bool is_refused = has_outcome(call, rule) && call->outcomes[rule].verdict != PENSTOCK_ALLOW;
	int64_t holders = 0, contenders = 0;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++) {
		if (!count_together(other, call, rule))
			continue;
		holders += other != call && surely_holds(other, rule, call->answered);
		contenders += is_refused && may_be_ahead(other, call, rule);
	}
	if (is_counted(call, rule) && (is_healthy || planned->on_failure == REFUSE)) {
		coverage.permits++;
		promise(holders < loosest_quota(planned).count, call, rule, "gave a permit while %ld were held",
		        holders);
	}
	if (is_refused && is_healthy && exposure_of(call).is_healthy) {
		coverage.permit_refusals++;
		promise(contenders >= tightest_quota(planned).count, call, rule,
		        "refused a permit, though at most %ld were held or awaited", contenders);
	}
}
