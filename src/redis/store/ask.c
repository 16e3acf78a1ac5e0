#include "redis/store/ask.h"

#define COST_OFFSET 2

enum alignment {
	ALIGN_EPOCH,
	ALIGN_FIRST_REQUEST,
	ALIGN_CALENDAR,
};

static int64_t two_windows_end(const struct penstock_calendar *calendar, int64_t unix_ns)
{
	const struct two_windows *windows = (const struct two_windows *)calendar;
	const int64_t end_ns = windows->period_ns ? unix_ns - unix_ns % windows->period_ns + windows->period_ns
	                       : unix_ns < windows->first_end_ns ? windows->first_end_ns
	                                                         : windows->second_end_ns;
	return later(end_ns, windows->earliest_end_ns);
}

void ps_terms_prepare(struct terms *terms, const struct penstock_limit *wanted)
{
	struct limit *limit = &terms->limit;
	*terms = (struct terms){ 0 };
	ps_limit_prepare(wanted, limit);
	terms->has_calendar = limit->calendar;
	limit->calendar = NULL;
	if (!limit_is_bucket(limit))
		limit->period_ns = (int64_t)divide_up((uint64_t)limit->period_ns, NS_PER_US) * NS_PER_US;
	terms->windows.calendar.window_end = two_windows_end;
	terms->windows.period_ns = terms->has_calendar ? 0 : limit->period_ns;
}

int64_t ps_terms_lifetime(const struct terms *terms, int64_t redis_ns)
{
	const struct limit limit = terms_limit(terms);
	if (limit.algorithm == PENSTOCK_FIXED_WINDOW)
		return fixed_window_end(&limit, redis_ns) - redis_ns;
	if (!limit_is_bucket(&limit) || !limit.flow.drain)
		return limit.period_ns;
	return flow_drain_time(&limit.flow, limit.flow.capacity) * limit.cold_factor +
	       (limit.flow.leaky ? 0 : limit.flow.max_wait_ns);
}

void ps_terms_follow(struct terms *terms, const struct penstock_calendar *calendar, int64_t redis_ns)
{
	struct two_windows *windows = &terms->windows;
	const int64_t from_ns = later(redis_ns - PENSTOCK_HOUR, 0) / NS_PER_US * NS_PER_US;
	if (from_ns >= windows->from_ns && from_ns < windows->first_end_ns)
		return;
	windows->from_ns = from_ns;
	windows->first_end_ns = calendar->window_end(calendar, from_ns);
	windows->second_end_ns = calendar->window_end(calendar, windows->first_end_ns);
}

void ps_terms_pass(struct terms *terms, const struct penstock_calendar *calendar, int64_t reached_ns)
{
	struct two_windows *windows = &terms->windows;
	if (!terms->limit.from_first_request && !terms->limit.unlimited)
		windows->earliest_end_ns = terms_cover(terms, reached_ns)
		                                   ? two_windows_end(&windows->calendar, reached_ns)
		                                   : calendar->window_end(calendar, reached_ns);
}

/* bucket_check() turned around: the highest level at which the request passes. */
static uint128 highest_passing(const struct limit *limit, const struct ask *ask)
{
	const struct flow *flow = &limit->flow;
	const uint128 fitting = (uint128)(limit->capacity - ask->headroom - ask->cost) * flow->unit;
	if (flow->leaky)
		return wide_least(fitting, (uint128)flow->drain * (uint64_t)leaky_max_wait(ask, limit->capacity));
	return fitting + (uint128)flow->drain * (uint64_t)ask->max_wait_ns;
}

/* What only the script needs, after its length. In steps of the grain: the lowest level that refuses, the cost, and the
 * drain per microsecond. A drain of 0 sends the script to its exact arithmetic. */
static unsigned char *put_plain_bucket(unsigned char *out, const struct limit *limit, const struct ask *ask, bool takes)
{
	const bool never = ask_can_never_fit(ask, limit->capacity);
	const uint64_t grain = state_grain(&limit->flow);
	const uint128 bound = never ? 0 : highest_passing(limit, ask) / grain + 1;
	const uint128 ticks = never ? 0 : (uint128)ask->cost * (limit->flow.unit / grain);
	const uint128 drain = (uint128)limit->flow.drain * (NS_PER_US / grain);
	const bool plain = takes && !limit->climbs && bound + ticks <= STATE_SHORT_LEVELS && drain < STATE_SHORT_LEVELS;
	*out++ = 3 * STATE_FIELD_BYTES;
	out = put_field(out, plain ? (uint64_t)bound : !never);
	out = put_field(out, plain ? (uint64_t)ticks : 0);
	return put_field(out, plain ? (uint64_t)drain : 0);
}

static unsigned char *put_bucket(unsigned char *out, enum action action, const struct limit *limit,
                                 const struct ask *ask, const struct penstock_mark *mark)
{
	out = put_plain_bucket(out, limit, ask, action <= ACTION_SHADOW_TAKE);
	if (action == ACTION_REFUND) {
		out = ps_put_number(out, (uint64_t)mark->charged_ns / NS_PER_US);
		out = ps_put_number(out, (uint64_t)(mark->due_ns - mark->charged_ns));
		return ps_put_number(out, (uint64_t)(mark->ends_ns - mark->charged_ns));
	}
	out = ps_put_number(out, ask->headroom);
	if (ask->max_wait_ns == INT64_MAX || !limit->capacity)
		return out;
	return ps_put_number(out,
	                     (uint64_t)(limit->flow.leaky ? leaky_max_wait(ask, limit->capacity) : ask->max_wait_ns));
}

static unsigned char *put_window(unsigned char *out, const struct terms *terms, const struct ask *ask,
                                 const struct penstock_mark *mark)
{
	const struct limit *limit = &terms->limit;
	const bool never = ask_can_never_fit(ask, limit->capacity);
	out = put_field(out, never ? 0 : limit->capacity - ask->headroom - ask->cost + 1);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW) {
		out = put_time(put_time(out, mark->charged_ns), limit->period_ns);
		out = put_fixed(put_fixed(out, limit->slots, 2), limit->records_max, 2);
	} else {
		out = put_time(out, mark->ends_ns);
		*out++ = terms->has_calendar         ? ALIGN_CALENDAR
		         : limit->from_first_request ? ALIGN_FIRST_REQUEST
		                                     : ALIGN_EPOCH;
		out = put_time(put_time(out, limit->period_ns), terms->windows.from_ns);
		out = put_time(put_time(out, terms->windows.first_end_ns), terms->windows.second_end_ns);
		out = put_time(out, terms->windows.earliest_end_ns);
	}
	return limit->climbs && !never ? ps_put_number(ps_put_flow_terms(out, limit), ask->headroom) : out;
}

void ps_ask_pack(struct packed_ask *packed, enum action action, const struct terms *terms, uint64_t cost,
                 uint64_t headroom, const struct penstock_mark *mark)
{
	static const struct penstock_mark no_mark;
	const struct limit *limit = &terms->limit;
	const struct ask ask = { .cost = cost,
		                 .headroom = least(headroom, limit->capacity),
		                 .max_wait_ns = limit->flow.max_wait_ns };
	packed->bytes[0] = (unsigned char)action;
	packed->bytes[1] = state_tag(limit->algorithm);
	ps_ask_set_cost(packed, cost);
	unsigned char *out = ps_put_terms(packed->bytes + COST_OFFSET + STATE_FIELD_BYTES, limit);
	mark = mark ? mark : &no_mark;
	out = limit_is_bucket(limit) ? put_bucket(out, action, limit, &ask, mark) : put_window(out, terms, &ask, mark);
	packed->length = (unsigned char)(out - packed->bytes);
}

void ps_ask_set_cost(struct packed_ask *packed, uint64_t cost)
{
	put_field(packed->bytes + COST_OFFSET, least(cost, PENSTOCK_COUNT_MAX));
}
