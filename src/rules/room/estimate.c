#include "rules/room/estimate.h"

#include "rules/config/rule.h"
#include "util/arithmetic.h"

enum {
	RAMP_STEPS = 16,
	POLLS_PER_WAIT = 3, /* so a visitor is back in time even if two in three of those ahead leave */
};

/* Capacity that is left for a visitor lies unused until its next poll, up to a second later. A limit that holds less
 * than a second's worth can lose most of its rate that way. So while admissions lag behind the rate, this much less is
 * left for those ahead: more visitors may try, and the order is less strict. */
static uint128 headroom_discount(const struct penstock_limit *limit, uint128 slowest_second)
{
	const uint128 per_second = (uint128)limit->count * (uint64_t)PENSTOCK_SECOND / (uint64_t)limit->period_ns;
	const bool lags = slowest_second < per_second - per_second / 4 - (per_second > 0);
	return lags ? wide_excess(per_second, limit_capacity(limit)) : 0;
}

uint64_t ps_estimate_headroom(const struct penstock_limit *limit, uint64_t cost, struct line_position ahead)
{
	if (!ahead.count || limit->count == PENSTOCK_UNLIMITED)
		return 0;
	const uint128 needed = wide_excess((uint128)ahead.count * cost,
	                                   headroom_discount(limit, (uint128)ahead.slowest_second * cost));
	return (uint64_t)wide_least(needed, limit_capacity(limit));
}

int64_t ps_estimate_wait(const struct penstock_limit *limit, double amount, int64_t unix_ns)
{
	if (amount <= 0 || limit->count == PENSTOCK_UNLIMITED)
		return 0;
	const struct penstock_ramp *ramp = &limit->ramp;
	const double full_rate = (double)limit->count / (double)limit->period_ns;
	double wait_ns = 0, rate = full_rate;
	for (int step = 0; ramp->over_ns && step <= RAMP_STEPS; step++) {
		const double first_rate = (double)ramp->from_count / (double)later(ramp->from_period_ns, 1);
		const double step_rate = first_rate + (full_rate - first_rate) * step / RAMP_STEPS;
		const int64_t ends_ns = ramp->start_unix_ns + ramp->over_ns / RAMP_STEPS * step;
		const double lasts_ns = (double)(ends_ns - unix_ns) - wait_ns;
		if (lasts_ns <= 0)
			continue;
		if (amount <= step_rate * lasts_ns) {
			rate = step_rate;
			break;
		}
		amount -= step_rate * lasts_ns;
		wait_ns += lasts_ns;
	}
	wait_ns += amount / rate;
	return wait_ns < (double)PENSTOCK_PERIOD_MAX ? (int64_t)(wait_ns + 0.5) : PENSTOCK_PERIOD_MAX;
}

int64_t ps_poll_interval(int64_t wait_ns)
{
	if (wait_ns > 0 && wait_ns < POLL_NEAR_NS)
		return later(wait_ns, POLL_LEAST_NS);
	const int64_t whole_ns = wait_ns / POLLS_PER_WAIT / PENSTOCK_SECOND * PENSTOCK_SECOND;
	return earlier(later(whole_ns, POLL_NEAR_NS), POLL_MOST_NS);
}
