/* Hard caps while Redis loses data: no answer forgets what a surviving node has admitted, and in the end a key has used
 * no more than its callers were charged, or may have been. */
#include "simulation/check/check.h"
#include "simulation/world/servers.h"

#define RETURN_NS (3 * SECOND) /* for a node that was cut off to connect again, and add what is missing */

/* Whether some process that has the same state file is serving, or will be. */
static bool survives(const struct process *process, int64_t ns)
{
	for (const struct process *later = process; later < history.processes + history.process_count; later++)
		if (later->state_id == process->state_id && later->stopped_ns > ns)
			return true;
	return false;
}

/* Whether a fault may have made the node that admitted a call late, by the time of a later call. The fleet waits for it
 * unless it stays away too long, or one of the two nodes is so new that the other has not heard of it. */
static bool may_be_late(const struct call *admitted, const struct call *call)
{
	const bool is_new =
	        admitted->process->state_id >= plan.node_count || call->process->state_id >= plan.node_count;
	const int64_t wait_ns = is_new ? 0 : RECOVERY_TIMEOUT_S * SECOND, ns = call->answered.ns;
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (fault->kind < PLANNED_KINDS && fault->nodes == 1U << admitted->process->node &&
		    fault->nodes != 1U << call->process->node && ns >= fault->from_ns + wait_ns &&
		    ns < fault->until_ns + RETURN_NS && (is_new || fault == plan.absence))
			return true;
	return false;
}

static int64_t least_used(const struct call *call, unsigned rule)
{
	int64_t sum = 0;
	for (const struct call *other = history.calls; other < call; other++)
		if (count_together(other, call, rule) && is_counted(other, rule) &&
		    is_before(other->answered, call->asked) && survives(other->process, call->answered.ns) &&
		    !may_be_late(other, call))
			sum += other->true_cost;
	return sum;
}

/* Whether what the node sent at that time surely stayed in Redis, or in a copy. A refund is not sent twice. One that is
 * held up by a recovery waits in the node's memory. */
static bool surely_arrives(const struct process *process, int64_t ns)
{
	return !fault_plan_exposure(process->node, ns, ns + TIMEOUT_NS).may_lose &&
	       process->stopped_ns > RUN_NS + 3 * SECOND;
}

static int64_t most_used(const struct call *call, unsigned rule)
{
	int64_t sum = 0;
	for (const struct call *other = history.calls; other < call; other++) {
		const bool is_settled = surely_arrives(other->process, other->ended.ns) &&
		                        surely_arrives(other->process, other->asked.ns);
		if (count_together(other, call, rule) && would_charge(other) && other->was_pending)
			sum += !is_settled ? other->cost : is_admitted(other) ? other->true_cost : 0;
	}
	return sum;
}

static void count_coverage(const struct call *call)
{
	size_t losses = 0;
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (is_loss(fault) && fault->until_ns < call->asked.ns) {
			coverage.after_losses[fault->kind]++;
			losses++;
		}
	coverage.after_second_loss += losses > 1;
	coverage.after_return += plan.absence && plan.absence->until_ns + RETURN_NS < call->asked.ns;
}

void check_hard_cap(const struct call *call, unsigned rule)
{
	const struct penstock_decision *given = &call->outcomes[rule];
	const bool is_decided = has_outcome(call, rule) && given->verdict != PENSTOCK_UNAVAILABLE;
	promise(is_decided || !call->is_last, call, rule, "is still unavailable");
	/* A refusal may come from a cached copy of the key, whose figures are a second old. */
	if (!is_decided || !is_admitted(call))
		return;
	const int64_t count = plan.rules[rule].quotas->count, charged = is_counted(call, rule) ? call->cost : 0;
	const int64_t used = count - (int64_t)given->remaining - charged, least = least_used(call, rule);
	count_coverage(call);
	promise(lesser(least, count - charged) <= used && (!charged || least + charged <= count), call, rule,
	        "has forgotten %ld of %ld", least - used, least);
	/* A node that is late may add a second's charges twice, and leave refunds out. */
	if (!call->is_last || plan.absence)
		return;
	const int64_t most = most_used(call, rule) + is_bucket(&plan.rules[rule]); /* its refunds are rounded down */
	promise(used <= most, call, rule, "has used at most %ld", most);
	coverage.restored_exactly += least == most;
}
