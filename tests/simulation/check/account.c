/* From calls to entries. */
#include "simulation/check/account.h"

#include <stdlib.h>

#include "simulation/world/servers.h"

static struct instant at_end_of(int64_t ns)
{
	return (struct instant){ ns, UINT64_MAX };
}

static struct instant surely_over(struct fault_exposure exposure)
{
	return exposure.may_lose ? NEVER : at_end_of(exposure.over_ns);
}

struct decision_time decision_time_of(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	const bool is_prompt = planned->is_local && !planned->is_shadow && !needs_permit(call);
	const bool may_be_copied =
	        !planned->is_local && call->outcomes[rule].verdict != PENSTOCK_ALLOW &&
	        (!call->was_pending || planned->is_shadow || needs_permit(call) || planned->has_room);
	return (struct decision_time){ call, call->asked, is_prompt ? call->asked : call->answered,
		                       may_be_copied ? SECOND : 0 };
}

static struct entry *add_entry(struct account *account, const struct call *call)
{
	const struct decision_time decided = decision_time_of(call, account->rule);
	struct entry *entry = &account->entries[account->count];
	*entry = (struct entry){ call,  call->cost, .earliest = decided.from, .latest = decided.until, NEVER,
		                 NEVER, NEVER };
	account->by_earliest[account->count] = account->by_latest[account->count] = entry;
	account->count++;
	return entry;
}

/* A window's debt is charged in full, unless the node takes it for that of the window before. */
static bool is_debt_paid(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const int64_t unix_ns = wall_time(account->clock, call->asked.ns);
	return planned->kind == SLIDING_WINDOW ||
	       (planned->kind == FIXED_WINDOW && call->known_nodes && !account->clock->step_back_ns &&
	        unix_ns - window_start(planned, unix_ns) > TIMEOUT_NS + 2 * MS);
}

/* A hard cap's debt is charged only once its key has been restored. */
static struct fault_exposure debt_exposure(const struct call *call)
{
	const struct fault_exposure own = exposure_of(call);
	if (!may_await_recovery(call))
		return own;
	return fault_plan_exposure(call->process->node, call->asked.ns, own.over_ns + RECOVERY_TIMEOUT_S * SECOND);
}

static void add_admitted(struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const struct fault_exposure ending = fault_plan_exposure(call->process->node, call->ended.ns, call->ended.ns);
	struct entry *entry = add_entry(account, call);
	entry->kept = lesser(call->cost, call->true_cost);
	entry->is_admission = planned->is_local || !call->by_fallback || planned->on_failure == REFUSE;
	entry->sure_from = entry->latest;
	entry->refund_from = call->ended;
	entry->refund_by = planned->is_local ? call->ended : entry->is_admission ? surely_over(ending) : NEVER;
	if (!entry->is_admission) {
		entry->latest = at_end_of(debt_exposure(call).over_ns);
		entry->sure_from = is_debt_paid(account, call) ? surely_over(debt_exposure(call)) : NEVER;
	}
	if (call->true_cost <= call->cost)
		return;
	const bool is_sure = entry->is_admission &&
	                     (planned->is_local ? !may_be_full(account->rule, account->state_id, call->ended.ns)
	                                        : ending.is_healthy);
	struct entry *overdraft = add_entry(account, call);
	overdraft->is_overdraft = true;
	overdraft->amount = overdraft->kept = call->true_cost - call->cost;
	overdraft->earliest = call->ended;
	overdraft->latest = planned->is_local ? call->ended : at_end_of(ending.over_ns);
	overdraft->sure_from = is_sure ? overdraft->latest : NEVER;
}

/* A refusal charges nothing, but some are charged and then given back. */
static void add_refused(struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const bool is_unclear = call->status || ((call->by_fallback || call->brought) && !planned->is_local);
	const bool allows = has_outcome(call, account->rule) && call->outcomes[account->rule].verdict == PENSTOCK_ALLOW;
	if (!call->was_pending || (planned->is_local && planned->is_shadow) ||
	    !(is_unclear || (allows && (planned->is_local || may_be_split(call)))))
		return;
	struct entry *entry = add_entry(account, call);
	entry->refund_from = call->asked;
	entry->refund_by = planned->is_local ? call->answered : surely_over(exposure_of(call));
	if (is_unclear && !planned->is_local)
		entry->latest = at_end_of(exposure_of(call).over_ns);
}

static int compare_instants(struct instant first, struct instant second)
{
	return is_before(second, first) - is_before(first, second);
}

static int compare_earliest(const void *first, const void *second)
{
	return compare_instants((*(const struct entry *const *)first)->earliest,
	                        (*(const struct entry *const *)second)->earliest);
}

static int compare_latest(const void *first, const void *second)
{
	return compare_instants((*(const struct entry *const *)first)->latest,
	                        (*(const struct entry *const *)second)->latest);
}

void account_open(struct account *account, const struct call *sample, unsigned rule)
{
	const struct planned_rule *planned = planned_for(sample, rule);
	account->rule = rule;
	account->state_id = sample->process->state_id;
	account->planned = planned;
	account->clock = planned->is_local ? &plan.node_clocks[sample->process->node] : &fault_plan.redis_clock;
	account->unit = is_bucket(planned) ? planned->period_ns : 1;
	account->count = 0;
	account->has_recovered = false;
	for (const struct process *process = history.processes; process < history.processes + history.process_count;
	     process++)
		account->has_recovered |=
		        planned->is_local && process->state_id == account->state_id && process->has_recovered;
	for (const struct call *call = history.calls; call < history.calls + history.call_count; call++)
		if (would_charge(call) && count_together(call, sample, rule))
			(is_counted(call, rule) ? add_admitted : add_refused)(account, call);
	qsort(account->by_earliest, account->count, sizeof(void *), compare_earliest);
	qsort(account->by_latest, account->count, sizeof(void *), compare_latest);
	if (has_variable_rate(planned))
		account_set_ticks(account, sample);
}
