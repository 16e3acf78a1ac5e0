/* Warm-ups and ramps. A caller cannot see how warm a key is, so each tick of the run gets the highest and the lowest
 * limit that the documents allow. Admissions are held to the one, and refusals to the other. */
#include <math.h>

#include "simulation/check/account.h"

#define STEP 0.01
#define SLACK 1e-6

static double whole(double amount)
{
	return floor(amount + 1e-9);
}

static size_t tick_at(int64_t ns)
{
	return (size_t)lesser(greater(ns, 0) / TICK_NS, TICKS - 1);
}

/* How far a warm-up or ramp has got, from 0 to 1. It rises in steps, which lie at most one step below a straight line.
 */
static double progress(int64_t passed_ns, int64_t span_ns, bool at_most)
{
	return passed_ns >= span_ns ? 1 : fmax((double)passed_ns / (double)span_ns - (at_most ? 0 : STEP), 0);
}

static double ramp_share(const struct account *account, int64_t ns, bool at_most)
{
	const struct planned_rule *planned = account->planned;
	if (!planned->ramp_over_ns)
		return 1;
	const double from = (double)planned->ramp_from / (double)planned->quotas->count;
	const int64_t passed_ns = account->clock->start_ns + ns - planned->ramp_start_ns;
	return from + (1 - from) * progress(passed_ns, planned->ramp_over_ns, at_most);
}

/* What a request's cost takes at the cold rate. */
static int64_t credit_of(const struct planned_rule *planned, const struct call *call)
{
	return call->cost * planned->period_ns * COLD_FACTOR / planned->quotas->count;
}

/* A key is no warmer than its demand is old. A local one is cold again a warm-up after its last demand. */
static void bound_warmth_above(const struct account *account, const struct call *sample, double *warmth)
{
	const struct planned_rule *planned = account->planned;
	const bool is_seen_to_cool =
	        planned->is_local && !planned->ramp_over_ns && !account->has_recovered && !account->clock->step_back_ns;
	int64_t since_ns = 0, cold_ns = -1;
	size_t tick = 0;
	for (const struct call *call = history.calls; call < history.calls + history.call_count; call++) {
		if (!would_charge(call) || !count_together(call, sample, account->rule))
			continue;
		if (call->asked.ns > cold_ns) {
			since_ns = call->asked.ns;
			tick = tick_at(since_ns);
		}
		const struct penstock_decision *given = &call->outcomes[account->rule];
		const int64_t demand_ns =
		        given->wait_ns + given->retry_after_ns + greater(credit_of(planned, call), SECOND);
		const bool is_known = is_seen_to_cool && !call->status && has_outcome(call, account->rule);
		cold_ns = greater(cold_ns, is_known ? call->answered.ns + demand_ns + planned->warmup_ns : NEVER_NS);
		for (; tick <= tick_at(cold_ns); tick++)
			warmth[tick] = fmax(warmth[tick], progress((int64_t)(tick + 1) * TICK_NS - since_ns,
			                                           planned->warmup_ns, true));
	}
}

/* A request that must wait for a ramp to raise the capacity is not demand yet. */
static bool is_sure_demand(const struct account *account, const struct call *call)
{
	const unsigned rule = account->rule;
	const double ramped =
	        whole((double)account->planned->quotas->capacity * ramp_share(account, call->asked.ns, false));
	return would_charge(call) && (double)call->cost <= fmax(ramped, 1) && !needs_permit(call) &&
	       has_outcome(call, rule) && (is_admitted(call) || call->outcomes[rule].verdict == PENSTOCK_DENY) &&
	       !(call->rules & plan_rules_of_kind(BREAKER));
}

/* A local key warms for as long as requests come at the cold rate or faster, whether or not it admits them. */
static void bound_warmth_below(const struct account *account, const struct call *sample, double *warmth)
{
	const struct planned_rule *planned = account->planned;
	const struct call *last = NULL;
	int64_t since_ns = 0;
	for (const struct call *call = history.calls; call < history.calls + history.call_count; call++) {
		if (!count_together(call, sample, account->rule) || !is_sure_demand(account, call))
			continue;
		if (!last || call->asked.ns > last->asked.ns + credit_of(planned, last) ||
		    may_be_full(account->rule, account->state_id, last->asked.ns))
			since_ns = call->asked.ns;
		else
			for (size_t tick = tick_at(last->asked.ns); tick < tick_at(call->asked.ns); tick++)
				warmth[tick] = progress((int64_t)tick * TICK_NS - since_ns, planned->warmup_ns, false);
		last = call;
	}
}

static double rate_of(const struct planned_rule *planned, double ramp, double warmth)
{
	const double share = planned->warmup_ns ? (1 + (COLD_FACTOR - 1) * warmth) / COLD_FACTOR : 1;
	return (double)planned->quotas->count / (double)planned->period_ns * ramp * share;
}

static double capacity_of(const struct planned_rule *planned, double ramp, double warmth)
{
	const double ramped = whole((double)planned->quotas->capacity * ramp);
	if (!is_bucket(planned) || ramp == 0)
		return ramped;
	const double share = !planned->warmup_ns             ? 1
	                     : planned->kind == TOKEN_BUCKET ? warmth
	                                                     : (1 + (COLD_FACTOR - 1) * warmth) / COLD_FACTOR;
	return fmax(whole(ramped * share), 1);
}

static double withheld(const struct planned_rule *planned, const struct tick *tick)
{
	return planned->kind == TOKEN_BUCKET ? (double)planned->quotas->capacity - tick->least_capacity : 0;
}

void account_set_ticks(struct account *account, const struct call *sample)
{
	const struct planned_rule *planned = account->planned;
	double most_warmth[TICKS] = { 0 }, least_warmth[TICKS] = { 0 }, drained = 0, level = 0;
	if (planned->warmup_ns)
		bound_warmth_above(account, sample, most_warmth);
	if (planned->warmup_ns && planned->is_local && !planned->is_shadow)
		bound_warmth_below(account, sample, least_warmth);
	most_warmth[TICKS - 1] = 1;
	size_t charged = 0;
	for (size_t i = 0; i < TICKS; i++) {
		const int64_t start_ns = (int64_t)i * TICK_NS, end_ns = i + 1 < TICKS ? start_ns + TICK_NS : NEVER_NS;
		const double most = ramp_share(account, end_ns, true), least = ramp_share(account, start_ns, false);
		struct tick *tick = &account->ticks[i];
		*tick = (struct tick){ rate_of(planned, most, most_warmth[i]),
			               rate_of(planned, least, least_warmth[i]),
			               capacity_of(planned, most, most_warmth[i]),
			               capacity_of(planned, least, least_warmth[i]),
			               drained,
			               level };
		drained += tick->most_rate * TICK_NS;
		level = fmax(level - tick->least_rate * TICK_NS, withheld(planned, tick));
		for (; charged < account->count && account->by_latest[charged]->latest.ns < end_ns; charged++)
			level += (double)account->by_latest[charged]->amount;
	}
}

int64_t account_most_capacity(const struct account *account, int64_t ns)
{
	return has_variable_rate(account->planned) ? (int64_t)account->ticks[tick_at(ns)].most_capacity
	                                           : loosest_quota(account->planned).capacity;
}

static double drained_by(const struct account *account, int64_t ns)
{
	const struct tick *tick = &account->ticks[tick_at(ns)];
	return tick->most_drained + tick->most_rate * (double)(ns - (int64_t)tick_at(ns) * TICK_NS);
}

int64_t account_variable_drained(const struct account *account, int64_t from_ns, int64_t until_ns)
{
	return (int64_t)((drained_by(account, until_ns) - drained_by(account, from_ns) + SLACK) *
	                 (double)account->unit);
}

/* What surely fits, in costs. */
static double least_room(const struct account *account, const struct decision_time *decided)
{
	const struct planned_rule *planned = account->planned;
	const size_t first = tick_at(decided->from.ns - decided->stale_ns);
	double capacity = INFINITY, level = account->ticks[first].most_level;
	for (size_t i = first; i <= tick_at(decided->until.ns); i++) {
		capacity = fmin(capacity, account->ticks[i].least_capacity);
		level = fmax(level, withheld(planned, &account->ticks[i]));
	}
	if (!is_bucket(planned))
		return capacity - (double)account_most(account, decided, 0);
	for (const struct entry *entry = account->entries; entry < account->entries + account->count; entry++)
		if (entry->call != decided->call && tick_at(entry->latest.ns) >= first &&
		    is_before(entry->earliest, decided->until))
			level += (double)entry->amount;
	return (planned->kind == TOKEN_BUCKET ? (double)planned->quotas->capacity : capacity) - level -
	       (level > 0 ? SLACK : 0);
}

void check_variable_rate_refusal(const struct account *account, const struct call *call)
{
	const struct planned_rule *planned = account->planned;
	const struct decision_time decided = decision_time_of(call, account->rule);
	if (call->outcomes[account->rule].verdict != PENSTOCK_DENY || account_is_held_up(account, &decided) ||
	    (planned->kind == LEAKY_BUCKET && planned->max_wait_ns))
		return;
	coverage.variable_rate_refusals++;
	const double room = least_room(account, &decided);
	promise(room < (double)call->cost, call, account->rule, "had room for at least %g, and refused", room);
}
