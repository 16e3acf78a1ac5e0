/* The least and the most that a key can have used. A bucket's level is the highest, over all earlier moments, of what
 * has been charged since that moment less what has drained. */
#include "simulation/check/account.h"

#define SLOTS 10
#define LONGEST_JOB_NS (2 * SECOND)
#define CHANGE_ROUNDING 100000 /* each change of rate rounds a level up, by what drains in a nanosecond at most */

unsigned account_config(const struct account *account, struct instant at)
{
	unsigned config = 0;
	for (const struct config_period *period = history.config_periods;
	     period < history.config_periods + history.config_period_count; period++)
		if (period->state_id == account->state_id && is_before(period->from, at))
			config = period->config;
	return config;
}

static int64_t extreme_rate(const struct planned_rule *planned, bool at_most)
{
	const struct planned_rule *other = planned->drains_like ? planned->drains_like : planned;
	return at_most ? greater(loosest_quota(planned).count, loosest_quota(other).count)
	               : lesser(tightest_quota(planned).count, tightest_quota(other).count);
}

/* A shared key drains at the rate of the node that last touched it, which may have had any config. A journal's charges
 * drain at that of the config which replays them. */
int64_t account_drained(const struct account *account, int64_t from_ns, int64_t until_ns, bool at_most)
{
	const struct planned_rule *planned = account->planned;
	if (has_variable_rate(planned))
		return at_most ? account_variable_drained(account, from_ns, until_ns) : 0;
	if (!planned->is_local || !planned->varies || planned->drains_like || account->has_recovered)
		return extreme_rate(planned, at_most) * (until_ns - from_ns);
	int64_t drained = 0;
	for (const struct config_period *period = history.config_periods + history.config_period_count;
	     period-- > history.config_periods;) {
		if (period->state_id != account->state_id || period->from.ns >= until_ns)
			continue;
		const int64_t start_ns = greater(from_ns, period->from.ns);
		drained += planned->quotas[period->config].count * (until_ns - start_ns);
		until_ns = start_ns;
	}
	return drained;
}

/* After a wipe, a node that starts counts by itself until another has put the fleet's secret back. */
static int64_t loss_ends(const struct fault *fault)
{
	int64_t ends_ns = fault->until_ns;
	for (unsigned node = 0; fault->kind == WIPE && node < plan.node_count; node++)
		ends_ns = greater(ends_ns, fault_plan_exposure(node, fault->until_ns, fault->until_ns).over_ns);
	return ends_ns;
}

int64_t account_forgotten(const struct account *account, int64_t ns)
{
	const struct planned_rule *planned = account->planned;
	int64_t forgotten = 0;
	for (size_t t = 0; !planned->is_local && t < fault_plan.fault_count; t++) {
		const struct fault *fault = &fault_plan.faults[t];
		const bool is_wipe = fault->kind == WIPE;
		if (is_wipe ? ns < fault->from_ns : fault->kind != FAILOVER || ns < fault->until_ns)
			continue;
		const int64_t from_ns = is_wipe ? 0 : fault->from_ns, until_ns = loss_ends(fault);
		for (const struct entry *entry = account->entries; entry < account->entries + account->count; entry++)
			if (entry->earliest.ns <= until_ns && entry->latest.ns >= from_ns &&
			    (is_wipe || !planned->confirms || planned->is_shadow || entry->is_overdraft) &&
			    (is_bucket(planned) || entry->latest.ns + 2 * planned->period_ns + LONGEST_JOB_NS > ns))
				forgotten += entry->amount;
	}
	return forgotten;
}

static int64_t window_number(const struct account *account, int64_t ns)
{
	return window_start(account->planned, wall_time(account->clock, ns));
}

bool account_still_counts(const struct account *account, const struct entry *entry, int64_t ns)
{
	const int64_t charged_ns = entry->earliest.ns;
	if (account->planned->kind == SLIDING_WINDOW)
		return charged_ns > ns - account->planned->period_ns;
	if (charged_ns < account->clock->step_at_ns && entry->latest.ns >= account->clock->step_at_ns)
		return false; /* it may have gone to an earlier window */
	const int64_t before_step_ns = lesser(ns, account->clock->step_at_ns - 1);
	return window_number(account, charged_ns) ==
	       greater(window_number(account, ns), window_number(account, before_step_ns));
}

int64_t account_least(const struct account *account, const struct decision_time *decided, int64_t ahead_ns)
{
	const struct instant known = { decided->from.ns - decided->stale_ns, decided->from.order };
	const int64_t ns = decided->until.ns + ahead_ns;
	int64_t sum = 0, used = 0;
	for (size_t i = account->count; i--;) {
		const struct entry *entry = account->by_earliest[i];
		if (!is_before(entry->sure_from, known))
			continue;
		sum += account->unit * (is_before(entry->refund_from, decided->until) ? entry->kept : entry->amount);
		if (is_bucket(account->planned))
			used = greater(used, sum - account_drained(account, entry->earliest.ns, ns, true));
		else if (account_still_counts(account, entry, ns))
			used = sum;
		else
			sum = used;
	}
	return greater(used - account->unit * account_forgotten(account, decided->until.ns), 0);
}

/* How much longer than a period a sliding window may hold a charge: until its slot's last admission. If the key has
 * been taken past its limit, it may have run out of records, and then holds some for longer still. */
static int64_t sliding_extra_ns(const struct planned_rule *rule)
{
	const bool may_owe = !rule->is_local && rule->on_failure != REFUSE && fault_plan.fault_count;
	if (rule->varies || plan.overdraft_percent || may_owe)
		return rule->period_ns + LONGEST_JOB_NS;
	return rule->quotas->count > SLOTS ? rule->period_ns / SLOTS : 0;
}

static bool may_count(const struct account *account, int64_t charged_ns, int64_t ns)
{
	const struct planned_rule *planned = account->planned;
	if (planned->kind == SLIDING_WINDOW)
		return charged_ns + planned->period_ns + sliding_extra_ns(planned) > ns;
	return window_number(account, charged_ns) >= window_number(account, ns);
}

/* A bucket need not give anything back: that depends on what has drained, and on who waits. */
int64_t account_most(const struct account *account, const struct decision_time *decided, int64_t ahead_ns)
{
	const struct instant known = { decided->from.ns - decided->stale_ns, decided->from.order };
	const int64_t ns = decided->from.ns + ahead_ns;
	int64_t sum = 0, used = 0;
	for (size_t i = account->count; i--;) {
		const struct entry *entry = account->by_latest[i];
		if (entry->call == decided->call || !is_before(entry->earliest, decided->until))
			continue;
		sum += account->unit * entry->amount;
		if (is_bucket(account->planned))
			used = greater(used, sum - account_drained(account, lesser(entry->latest.ns, ns), ns, false));
		else if (may_count(account, lesser(entry->latest.ns, decided->until.ns), ns))
			used += is_before(entry->refund_by, known) ? entry->kept : entry->amount;
	}
	return used + (is_bucket(account->planned) && account->planned->varies ? CHANGE_ROUNDING : 0);
}
