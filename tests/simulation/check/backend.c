/* What reaches the backend, whichever rules a request met on its way and however long it waited. */
#include <errno.h>

#include "simulation/check/check.h"
#include "simulation/world/servers.h"

#define JITTER_NS (10 * MS) /* the lateness that a queue may make up for */
#define SLOTS 10            /* of a sliding window */

/* The most that lies between a request's charges and its answer. */
static int64_t lag_ns(void)
{
	bool is_shared = false;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		is_shared |= !plan.rules[rule].is_local;
	return !is_shared ? 0 : fault_plan.fault_count ? 4 * TIMEOUT_NS : 16 * fault_plan.latency_ns + 2 * MS;
}

static bool is_ruled_by(const struct call *call, unsigned rule)
{
	return covers(call, rule) && !plan.rules[rule].is_absent[call->config];
}

static bool has_arrived(const struct call *call)
{
	return is_admitted(call) && would_charge(call);
}

static struct quota quota_in(const struct call *call, unsigned rule, unsigned config)
{
	const struct planned_rule *planned = &plan.rules[rule];
	return (planned->overrides[config] && call->keys[planned->key] ? &plan.second_keys[rule] : planned)
	        ->quotas[config];
}

static struct quota looser(struct quota first, struct quota second)
{
	return (struct quota){ greater(first.count, second.count), greater(first.capacity, second.capacity) };
}

/* The arrivals that a rule counts with this one, up to it and the latest first. Returns: how many. */
static size_t arrivals_until(const struct call *call, unsigned rule, const struct call **arrivals)
{
	size_t count = 0;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++) {
		if (!has_arrived(other) || is_before(call->answered, other->answered) || !is_ruled_by(other, rule) ||
		    !count_together(call, other, rule))
			continue;
		size_t place = count++;
		for (; place && is_before(other->answered, arrivals[place - 1]->answered); place--)
			arrivals[place] = arrivals[place - 1];
		arrivals[place] = other;
	}
	for (size_t i = 0; i < count / 2; i++) {
		const struct call *kept = arrivals[i];
		arrivals[i] = arrivals[count - 1 - i];
		arrivals[count - 1 - i] = kept;
	}
	return count;
}

/* Any of the latest arrivals may have been the last to be charged, each by its own config. */
static int64_t count_in_force(const struct call **arrivals, size_t count, unsigned rule)
{
	int64_t most = 0;
	for (size_t i = 0; i < count && (!i || arrivals[i]->answered.ns > arrivals[0]->answered.ns - lag_ns()); i++)
		most = greater(most, quota_in(arrivals[i], rule, arrivals[i]->config).count);
	return most;
}

/* When the window that a charge at that time falls in began, in the world's time. */
static int64_t window_began_ns(const struct call *call, unsigned rule, int64_t ns)
{
	const struct planned_rule *planned = &plan.rules[rule];
	const struct wall_clock *clock =
	        planned->is_local ? &plan.node_clocks[call->process->node] : &fault_plan.redis_clock;
	return ns -
	       (planned->kind == FIXED_WINDOW ? wall_time(clock, ns) % planned->period_ns : planned->period_ns - 1);
}

static void check_window(const struct call **arrivals, size_t count, unsigned rule)
{
	const int64_t from_ns = window_began_ns(*arrivals, rule, arrivals[0]->answered.ns) + lag_ns();
	int64_t sum = 0;
	for (size_t i = 0; i < count && arrivals[i]->answered.ns >= from_ns; i++)
		sum += arrivals[i]->cost;
	promise(sum <= count_in_force(arrivals, count, rule), *arrivals, rule, "let %ld through in one window", sum);
}

/* Of the configs that were in force anywhere that counts, at some time since then. Under an operator's 0, a bucket
 * refills as its file says. So does one under a new override by its hash, until the key's next request. */
static struct quota loosest_since(const struct call *call, unsigned rule, int64_t since_ns)
{
	struct quota quota = { 0 };
	const struct config_period *end = history.config_periods + history.config_period_count;
	for (const struct config_period *period = history.config_periods;
	     period < end && period->from.ns <= call->answered.ns; period++) {
		const struct config_period *next = period + 1;
		while (next < end && next->state_id != period->state_id)
			next++;
		if ((next < end && next->from.ns < since_ns) ||
		    (plan.rules[rule].is_local && period->state_id != call->process->state_id))
			continue;
		const struct quota own = quota_in(call, rule, period->config);
		quota = looser(quota, own.count ? own : REPLACED_QUOTA);
		if (period->from.ns > since_ns && plan.rules[rule].overrides[period->config] == BY_HASH)
			quota = looser(quota, plan.rules[rule].quotas[period->config]);
	}
	return quota;
}

static void check_bucket(const struct call **arrivals, size_t count, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	const struct call *last = *arrivals;
	int64_t sum = 0, asked_ns = last->asked.ns, greatest_cost = 0;
	uint64_t processes = 0;
	for (size_t i = 0; i < count; i++) {
		sum += arrivals[i]->cost;
		asked_ns = lesser(asked_ns, arrivals[i]->asked.ns);
		greatest_cost = greater(greatest_cost, arrivals[i]->cost);
		processes |= UINT64_C(1) << (arrivals[i]->process - history.processes) % 64;
		const struct quota quota =
		        loosest_since(last, rule, (planned->is_local ? arrivals[i]->answered.ns : asked_ns) - lag_ns());
		/* Each process keeps its own departures apart, but may be a place late beside another's. */
		const int64_t late = processes & (processes - 1) ? greatest_cost * __builtin_popcountl(processes) : 0;
		const int64_t burst = late + (planned->kind == TOKEN_BUCKET ? quota.capacity
		                              : lag_ns()                    ? greatest_cost
		                                                            : last->cost);
		/* A node's new rate does not move the places that other nodes hold. */
		const int64_t since_ns = planned->varies && !planned->is_local ? asked_ns : arrivals[i]->answered.ns;
		const int64_t span_ns = last->answered.ns - since_ns + JITTER_NS + lag_ns() + US;
		if (!promise((sum - burst) * planned->period_ns <= quota.count * span_ns, last, rule,
		             "let %ld through since #%td", sum, arrivals[i] - history.calls))
			return;
	}
}

static void check_in_flight(const struct call **arrivals, size_t count, unsigned rule)
{
	const bool is_local = plan.rules[rule].is_local;
	const int64_t since_ns = arrivals[0]->answered.ns - lag_ns() - (is_local ? 0 : LEASE_NS);
	int64_t inside = 1;
	for (size_t i = 1; i < count; i++)
		inside += is_before(arrivals[0]->answered, arrivals[i]->ended);
	/* A node that is cut off loses its leases. */
	if (is_local || !fault_plan.fault_count)
		promise(inside <= loosest_since(*arrivals, rule, since_ns).count, *arrivals, rule, "let %ld in at once",
		        inside);
}

static void check_breaker_is_shut(const struct call *call, unsigned rule)
{
	for (const struct opening *opening = history.openings; opening < history.openings + history.opening_count;
	     opening++) {
		const int64_t since_ns = call->answered.ns - opening->at.ns;
		if (opening->rule == rule && opening->process == call->process &&
		    is_before(opening->at, call->answered))
			promise(since_ns < lag_ns() || since_ns >= plan.rules[rule].breaker.open_for_ns, call, rule,
			        "let a request through an open breaker");
	}
}

static void check_config(const struct call *call)
{
	bool is_in_force = false;
	for (const struct config_period *period = history.config_periods;
	     period < history.config_periods + history.config_period_count; period++)
		if (period->state_id == call->process->state_id && is_before(period->from, call->answered))
			is_in_force = period->config == call->config ||
			              (is_in_force && period->from.ns > call->answered.ns - lag_ns());
	promise(is_in_force, call, NO_RULE, "a request went ahead by rules that were no longer in force");
}

static void check_arrival(const struct call *call)
{
	static const struct call *arrivals[CALLS_MAX];
	coverage.arrivals++;
	coverage.after_waits += call->queued_ns > 0;
	coverage.after_reloads += call->met_reload;
	promise(!call->answer.wait_ns, call, NO_RULE, "a request was left to wait by itself");
	check_config(call);
	for (unsigned rule = 0; rule < plan.rule_count; rule++) {
		const struct planned_rule *planned = &plan.rules[rule];
		if (!is_ruled_by(call, rule))
			continue;
		const size_t count = arrivals_until(call, rule, arrivals);
		if (planned->kind == BREAKER)
			check_breaker_is_shut(call, rule);
		else if (!quota_in(call, rule, call->config).count)
			promise(false, call, rule, "let a request through a limit of 0");
		else
			(planned->kind == CONCURRENCY ? check_in_flight
			 : is_bucket(planned)         ? check_bucket
			                              : check_window)(arrivals, count, rule);
	}
}

/* What a window may count at the time of this refusal: those that went ahead, and those that are undecided. While
 * Redis is asked, one of those may count both as charged and as queued; and a node trusts a refusal for a second. */
static int64_t window_demand(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	const int64_t from_ns = window_began_ns(call, rule, call->answered.ns - lag_ns()) -
	                        (planned->kind == SLIDING_WINDOW ? planned->period_ns / SLOTS * 2 : 0);
	const int64_t undecided_ns = call->answered.ns - 2 * lag_ns() - (planned->is_local ? 0 : SECOND);
	int64_t sum = call->cost;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++)
		if (other != call && would_charge(other) && count_together(call, other, rule) &&
		    is_before(other->asked, call->answered) &&
		    other->answered.ns >= (has_arrived(other) ? from_ns : undecided_ns))
			sum += other->cost * (lag_ns() && other->answered.ns >= undecided_ns ? 2 : 1);
	return sum;
}

/* Those at the backend at some time while this request was undecided. */
static int64_t permit_demand(const struct call *call, unsigned rule)
{
	int64_t inside = 1;
	for (const struct call *other = history.calls; other < history.calls + history.call_count; other++)
		inside += has_arrived(other) && count_together(call, other, rule) &&
		          is_before(other->answered, call->answered) && is_before(call->asked, other->ended);
	return inside;
}

/* Waiters, and those that gave up or were refused, have used nothing. */
static void check_refusal(const struct call *call, unsigned rule)
{
	const struct planned_rule *planned = &plan.rules[rule];
	const int64_t count = quota_in(call, rule, call->config).count;
	const unsigned gates = plan_rules_of_kind(CONCURRENCY);
	if (fault_plan.fault_count || planned->has_room || is_bucket(planned) || planned->kind == BREAKER ||
	    (planned->kind == CONCURRENCY && (lag_ns() || gates != 1U << rule || history.stalls)))
		return;
	coverage.backend_refusals++;
	const int64_t demand = planned->kind == CONCURRENCY ? permit_demand(call, rule) : window_demand(call, rule);
	promise(demand > count, call, rule, "refused a request at %ld of %ld", demand, count);
}

static void check_last(const struct call *call)
{
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (is_ruled_by(call, rule) && plan.rules[rule].kind != BREAKER &&
		    !quota_in(call, rule, call->config).count)
			return;
	promise(is_admitted(call) && call->queued_ns <= lag_ns(), call, NO_RULE,
	        "something was left behind that holds a request up");
}

void check_at_backend(const struct call *call)
{
	coverage.given_up += call->status == -ECANCELED;
	promise(call->is_last || call->answered.ns < history.calls[history.call_count - 1].asked.ns, call, NO_RULE,
	        "a request was never answered");
	if (call->is_last)
		check_last(call);
	if (has_arrived(call))
		check_arrival(call);
	else if (!call->status && would_charge(call) && call->answer.verdict == PENSTOCK_DENY)
		check_refusal(call, (unsigned)call->named_rule);
}
