/* An answer as a whole: what it makes of the rules' outcomes, how long it took, and when it may do without Redis. */
#include <errno.h>

#include "simulation/check/check.h"
#include "simulation/world/servers.h"

#define GRACE_NS (2 * MS)
#define ROOM_CALLS 5 /* to catch up twice, spend a ticket, take a number and send updates */
#define COUNTED_WITHIN_NS (600 * MS)

static bool outranks(const struct penstock_decision *first, const struct penstock_decision *second)
{
	static const int ranks[] = {
		[PENSTOCK_NEVER] = 3, [PENSTOCK_DENY] = 2, [PENSTOCK_UNAVAILABLE] = 1, [PENSTOCK_ALLOW] = 0
	};
	if (first->verdict != second->verdict)
		return ranks[first->verdict] > ranks[second->verdict];
	return first->verdict == PENSTOCK_ALLOW ? first->remaining < second->remaining
	                                        : first->retry_after_ns > second->retry_after_ns;
}

static void check_summary(const struct call *call)
{
	static const struct penstock_decision uncovered = { PENSTOCK_ALLOW, PENSTOCK_UNLIMITED, 0, 0 };
	const struct penstock_decision *chosen = &uncovered;
	int named = -1;
	int64_t wait_ns = 0;
	for (size_t index = 0; index < plan.rule_count; index++) {
		const unsigned rule = plan_rule_at(call->config, index);
		if (!has_outcome(call, rule) || plan.rules[rule].is_shadow)
			continue;
		wait_ns = greater(wait_ns, call->outcomes[rule].wait_ns);
		if (named < 0 || outranks(&call->outcomes[rule], chosen)) {
			chosen = &call->outcomes[rule];
			named = (int)rule;
		}
	}
	promise(call->named_rule == named && call->answer.verdict == chosen->verdict &&
	                call->answer.remaining == chosen->remaining &&
	                (call->has_place || call->answer.retry_after_ns == chosen->retry_after_ns) &&
	                call->answer.wait_ns == (is_admitted(call) ? wait_ns : 0),
	        call, NO_RULE, "the answer is not that of rule %d", named);
}

bool was_short_of_memory(unsigned node, int64_t from_ns, int64_t until_ns)
{
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (fault->kind == SHORTAGE && fault->nodes >> node & 1 && fault->from_ns <= until_ns &&
		    from_ns < fault->until_ns)
			return true;
	return false;
}

static bool is_short_of_memory(const struct call *call)
{
	return was_short_of_memory(call->process->node, call->asked.ns, call->answered.ns);
}

bool may_await_recovery(const struct call *call)
{
	bool has_hard_cap = false, follows_loss = false;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		has_hard_cap |= covers(call, rule) && is_shared_hard_cap(&plan.rules[rule]);
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		follows_loss |= (is_loss(fault) || fault->from_ns < SECOND) && fault->from_ns <= call->answered.ns;
	return has_hard_cap && follows_loss;
}

bool may_be_by_fallback(const struct call *call)
{
	return call->by_fallback || (call->is_dry_run && may_await_recovery(call));
}

static void check_outcome(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = planned_for(call, rule);
	const bool has_failed = !planned->is_local && may_be_by_fallback(call);
	if (!has_outcome(call, rule)) {
		promise(!covers(call, rule) || !is_admitted(call) || (has_failed && planned->on_failure == ALLOW), call,
		        rule, "was not asked");
		return;
	}
	promise(covers(call, rule), call, rule, "judged a request that it does not cover");
	if (call->outcomes[rule].verdict != PENSTOCK_UNAVAILABLE || !has_rate(planned) || is_short_of_memory(call) ||
	    may_be_full(rule, call->process->state_id, call->asked.ns) ||
	    may_be_full(rule, call->process->state_id, call->answered.ns))
		return;
	const bool fits_part = call->known_nodes && call->cost * call->known_nodes <= tightest_quota(planned).capacity;
	promise(has_failed && (planned->on_failure == REFUSE || (planned->on_failure == SHARE && !fits_part)), call,
	        rule, "had no cause to be unavailable");
}

static void check_delay(const struct call *call)
{
	int64_t turns = 1, most_ns = 0;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		turns += covers(call, rule) && !plan.rules[rule].is_local && may_be_split(call);
	turns *= needs_permit(call) ? 2 : 1; /* the rates are asked before and after */
	for (unsigned rule = 0; rule < plan.rule_count; rule++) {
		if (covers(call, rule) && plan.rules[rule].kind == CONCURRENCY) {
			most_ns += plan.rules[rule].max_wait_ns;
			turns += 2; /* for the report that is out, and for its own */
		}
	}
	turns += room_of(call) ? ROOM_CALLS : 0;
	most_ns += turns * (TIMEOUT_NS + GRACE_NS);
	promise(call->answered.ns - call->asked.ns <= most_ns, call, NO_RULE, "the answer took over %ld ms",
	        most_ns / MS);
}

static void check_node_count(const struct call *call)
{
	const int64_t from_ns = call->asked.ns - COUNTED_WITHIN_NS, until_ns = call->answered.ns;
	uint32_t present = 0;
	for (const struct process *process = history.processes; process < history.processes + history.process_count;
	     process++)
		present += process->started_ns < from_ns && process->stopped_ns > until_ns &&
		           fault_plan_exposure(process->node, from_ns, until_ns).is_healthy;
	promise(call->known_nodes >= present || !fault_plan_exposure(call->process->node, from_ns, until_ns).is_healthy,
	        call, NO_RULE, "the node counts %u of %u nodes", call->known_nodes, present);
}

void check_answer(const struct call *call)
{
	coverage.calls++;
	coverage.fallbacks += call->by_fallback;
	check_delay(call);
	check_node_count(call);
	promise(!call->by_fallback || !exposure_of(call).is_healthy || may_await_recovery(call), call, NO_RULE,
	        "Redis was well, and counted as failed");
	if (call->status) {
		promise(call->answer.verdict != PENSTOCK_ALLOW &&
		                (call->status == -ECANCELED || (call->status == -ENOMEM && is_short_of_memory(call))),
		        call, NO_RULE, "the request failed");
		return;
	}
	check_summary(call);
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		check_outcome(call, rule);
}
