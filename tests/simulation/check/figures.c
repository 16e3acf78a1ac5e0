/* Each rule's verdict, wait, retry time and remainder must be those of some amount that the key can have used. */
#include "simulation/check/account.h"

struct figure_check {
	const struct account *account;
	struct decision_time decided;
	struct quota quota;
	int64_t cost;
	const struct penstock_decision *given;
};

#define HOLDS(condition, ...) promise(condition, check->decided.call, check->account->rule, __VA_ARGS__)

static int64_t time_to_drain(const struct figure_check *check, int64_t level)
{
	return (greater(level, 0) + check->quota.count - 1) / check->quota.count;
}

/* The right decision for a key that has used so much. A window's retry time is left out. */
static struct penstock_decision decision_at(const struct figure_check *check, int64_t used)
{
	const struct planned_rule *planned = check->account->planned;
	const struct call *call = check->decided.call;
	const int64_t unit = check->account->unit, over = used + (check->cost - check->quota.capacity) * unit;
	const int64_t charged = is_counted(call, check->account->rule) ? check->cost : 0;
	struct penstock_decision decision = {
		.verdict = over > 0 ? PENSTOCK_DENY : PENSTOCK_ALLOW,
		.remaining = (uint64_t)greater(check->quota.capacity - charged - (used + unit - 1) / unit, 0),
	};
	if (!is_bucket(planned))
		return decision;
	const bool is_leaky = planned->kind == LEAKY_BUCKET;
	const int64_t turn_ns = time_to_drain(check, is_leaky ? used : over);
	const int64_t too_long_ns = is_leaky && !planned->max_wait_ns ? 0 : turn_ns - planned->max_wait_ns;
	decision.retry_after_ns = greater(is_leaky ? time_to_drain(check, over) : 0, too_long_ns);
	decision.verdict = decision.retry_after_ns ? PENSTOCK_DENY : PENSTOCK_ALLOW;
	decision.wait_ns = greater(turn_ns - (call->answered.ns - check->decided.until.ns), 0);
	return decision;
}

static void check_not_too_lenient(const struct figure_check *check, int64_t least)
{
	const struct account *account = check->account;
	const struct penstock_decision *given = check->given, bound = decision_at(check, least);
	/* A node reads its copy as of the latest time that Redis's clock can show, unless that was set back since. */
	const uint64_t most_left =
	        decision_at(check, account_least(account, &check->decided, check->decided.stale_ns)).remaining;
	const bool has_missed_step = account->clock->step_at_ns <= check->decided.from.ns &&
	                             account->clock->step_at_ns > check->decided.from.ns - check->decided.stale_ns;
	HOLDS(given->remaining <= most_left || has_missed_step, "has at most %lu left", most_left);
	if (given->verdict == PENSTOCK_ALLOW)
		HOLDS(bound.verdict == PENSTOCK_ALLOW && given->wait_ns >= bound.wait_ns,
		      "had used at least %g, and allowed too soon", (double)least / (double)account->unit);
	if (given->verdict != PENSTOCK_DENY)
		return;
	if (is_bucket(account->planned))
		HOLDS(given->retry_after_ns >= greater(bound.retry_after_ns, 1), "will not allow for %ld ns",
		      bound.retry_after_ns);
	else if (account->clock->step_at_ns < check->decided.from.ns - check->decided.stale_ns ||
	         account->clock->step_at_ns > check->decided.until.ns + given->retry_after_ns)
		HOLDS(account_least(account, &check->decided, given->retry_after_ns) + check->cost <=
		              check->quota.count,
		      "will not allow at its retry time");
}

static void check_not_too_strict(const struct figure_check *check, int64_t most)
{
	const struct account *account = check->account;
	const struct penstock_decision *given = check->given, bound = decision_at(check, most);
	const double shown = (double)most / (double)account->unit;
	if (given->verdict == PENSTOCK_DENY)
		HOLDS(bound.verdict == PENSTOCK_DENY, "had used at most %g, and refused", shown);
	HOLDS(given->remaining >= bound.remaining, "has at least %lu left", bound.remaining);
	if (given->verdict == PENSTOCK_ALLOW)
		HOLDS(given->wait_ns <= bound.wait_ns, "needs a wait of at most %ld ns", bound.wait_ns);
	const int64_t sooner_ns = given->retry_after_ns - 1 - check->decided.stale_ns;
	if (given->verdict == PENSTOCK_DENY && sooner_ns > 0 &&
	    account->clock->step_at_ns > check->decided.from.ns + sooner_ns)
		HOLDS(is_bucket(account->planned)
		              ? sooner_ns < bound.retry_after_ns
		              : account_most(account, &check->decided, sooner_ns) + check->cost > check->quota.count,
		      "will allow before its retry time");
}

static bool is_serving(unsigned node, int64_t ns)
{
	for (const struct process *process = history.processes; process < history.processes + history.process_count;
	     process++)
		if (process->node == node && process->started_ns < ns && ns < process->stopped_ns)
			return true;
	return false;
}

/* A step back holds up whatever follows that clock, which a restart's downtime does too. A journal may lose a refund.
 */
bool account_is_held_up(const struct account *account, const struct decision_time *decided)
{
	const struct planned_rule *planned = account->planned;
	const int64_t step_at_ns = account->clock->step_at_ns;
	if (planned->is_local && decided->call->process->has_recovered)
		return true;
	return step_at_ns <= decided->until.ns &&
	       (!planned->is_local || planned->ramp_over_ns || planned->kind == FIXED_WINDOW ||
	        !is_serving(decided->call->process->node, step_at_ns));
}

void check_figures(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const struct figure_check *check =
	        &(struct figure_check){ account, decision_time_of(call, account->rule), planned->quotas[call->config],
		                        call->cost, &call->outcomes[account->rule] };
	if (planned->is_local && !has_variable_rate(planned) && check->given->verdict == PENSTOCK_UNAVAILABLE)
		HOLDS(!account_least(account, &check->decided, 0), "has no room for a key that it must have kept");
	if (!has_outcome(call, account->rule) || check->given->verdict == PENSTOCK_UNAVAILABLE ||
	    (planned->is_local && planned->varies && account_config(account, check->decided.until) != call->config))
		return;
	HOLDS((check->given->verdict == PENSTOCK_NEVER) == (check->cost > check->quota.capacity),
	      "is wrong about `never`");
	if (!planned->is_local && may_be_by_fallback(call) &&
	    (planned->on_failure != REFUSE || check->given->verdict != PENSTOCK_ALLOW))
		return;
	if (has_variable_rate(planned)) {
		check_variable_rate_refusal(account, call);
		return;
	}
	const int64_t least = account_least(account, &check->decided, 0);
	check_not_too_lenient(check, least);
	if (account_is_held_up(account, &check->decided))
		return;
	const int64_t most = account_most(account, &check->decided, 0);
	check_not_too_strict(check, most);
	coverage.refusals += check->given->verdict == PENSTOCK_DENY;
	coverage.exact_figures += least == most;
}
