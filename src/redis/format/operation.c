#include "redis/format/operation.h"

#include "redis/format/decoder.h"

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
	if (!limit_is_bucket(&limit) || !limit.rate.drain)
		return limit.period_ns;
	return ticks_drain_time(&limit.rate, limit.rate.capacity) * limit.cold_factor +
	       (limit.rate.leaky ? 0 : limit.rate.max_wait_ns);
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
static uint128 highest_passing(const struct limit *limit, const struct limit_request *ask)
{
	const struct bucket_rate *rate = &limit->rate;
	const uint128 fitting = (uint128)(limit->capacity - ask->headroom - ask->cost) * rate->unit;
	if (rate->leaky)
		return wide_least(fitting, (uint128)rate->drain * (uint64_t)leaky_max_wait(ask, limit->capacity));
	return fitting + (uint128)rate->drain * (uint64_t)ask->max_wait_ns;
}

/* What only the script needs, after its length. In steps of the grain: the lowest level that refuses, the cost, and the
 * drain per microsecond. A drain of 0 sends the script to its exact arithmetic. */
static unsigned char *put_plain_bucket(unsigned char *out, const struct limit *limit, const struct limit_request *ask,
                                       bool takes)
{
	const bool never = request_can_never_fit(ask, limit->capacity);
	const uint64_t grain = state_grain(&limit->rate);
	const uint128 bound = never ? 0 : highest_passing(limit, ask) / grain + 1;
	const uint128 ticks = never ? 0 : (uint128)ask->cost * (limit->rate.unit / grain);
	const uint128 drain = (uint128)limit->rate.drain * (NS_PER_US / grain);
	const bool plain =
	        takes && !limit->is_variable && bound + ticks <= STATE_SHORT_LEVELS && drain < STATE_SHORT_LEVELS;
	*out++ = 3 * STATE_FIELD_BYTES;
	out = put_field(out, plain ? (uint64_t)bound : !never);
	out = put_field(out, plain ? (uint64_t)ticks : 0);
	return put_field(out, plain ? (uint64_t)drain : 0);
}

static unsigned char *put_bucket(unsigned char *out, enum action action, const struct limit *limit,
                                 const struct limit_request *ask, const struct penstock_mark *mark)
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
	if (limit->rate.leaky && ask->headroom)
		out = ps_put_number(out,
		                    (uint64_t)leaky_max_wait(ask, limit->capacity)); /* the script reads the first */
	return ps_put_number(out, (uint64_t)ask->max_wait_ns);
}

static unsigned char *put_window(unsigned char *out, const struct terms *terms, const struct limit_request *ask,
                                 const struct penstock_mark *mark)
{
	const struct limit *limit = &terms->limit;
	const bool never = request_can_never_fit(ask, limit->capacity);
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
	return limit->is_variable && !never ? ps_put_number(ps_put_flow_terms(out, limit), ask->headroom) : out;
}

void ps_ask_pack(struct packed_ask *packed, enum action action, const struct terms *terms, uint64_t cost,
                 uint64_t headroom, const struct penstock_mark *mark)
{
	static const struct penstock_mark no_mark;
	const struct limit *limit = &terms->limit;
	/* A cost that its field cannot hold is left no room, so that it still never fits. */
	const struct limit_request ask = { .cost = cost,
		                           .headroom =
		                                   least(cost > PENSTOCK_COUNT_MAX ? cost : headroom, limit->capacity),
		                           .max_wait_ns = limit->rate.max_wait_ns };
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

/* ---- Unpacking ---- */

static void take_bucket_mark(struct decoder *reader, struct unpacked_ask *ask)
{
	struct penstock_mark *mark = &ask->mark;
	mark->charged_ns = take_span(reader, PENSTOCK_TIME_MAX / NS_PER_US) * NS_PER_US;
	mark->due_ns = mark->charged_ns + take_span(reader, INT64_MAX - mark->charged_ns);
	mark->ends_ns = mark->charged_ns + take_span(reader, INT64_MAX - mark->charged_ns);
	mark->rate_tag = rate_tag_of(&ask->terms.limit.rate);
	ask->has_mark = mark->charged_ns;
}

static void take_bucket(struct decoder *reader, struct unpacked_ask *ask)
{
	struct limit *limit = &ask->terms.limit;
	limit->rate.wide =
	        limit->is_variable || !limit->rate.drain ||
	        limit->rate.capacity + (uint128)limit->rate.drain * (uint64_t)PENSTOCK_PERIOD_MAX > UINT64_MAX;
	take_block(reader);
	if (ask->action == ACTION_REFUND) {
		take_bucket_mark(reader, ask);
		return;
	}
	ask->headroom = (uint64_t)take_number(reader, limit->capacity);
	limit->rate.max_wait_ns = limit->rate.leaky ? INT64_MAX : 0;
	for (int waits = 0; waits < 2 && reader_has_more(reader); waits++)
		limit->rate.max_wait_ns = take_span(reader, PENSTOCK_PERIOD_MAX);
}

static void take_sliding_window(struct decoder *reader, struct unpacked_ask *ask)
{
	struct limit *limit = &ask->terms.limit;
	ask->has_mark = (ask->mark.charged_ns = take_time(reader));
	reader->failed |= take_time(reader) != limit->period_ns;
	limit->slots = (uint32_t)take_fixed(reader, 2, PENSTOCK_SLOTS_MAX);
	limit->records_max = (uint32_t)take_fixed(reader, 2, PENSTOCK_SLOTS_MAX + 1);
}

static void take_fixed_window(struct decoder *reader, struct unpacked_ask *ask)
{
	struct terms *terms = &ask->terms;
	ask->has_mark = (ask->mark.ends_ns = take_time(reader));
	const enum alignment alignment = take_byte(reader, ALIGN_CALENDAR);
	terms->has_calendar = alignment == ALIGN_CALENDAR;
	terms->limit.from_first_request = alignment == ALIGN_FIRST_REQUEST;
	reader->failed |= take_time(reader) != terms->limit.period_ns;
	terms->windows.calendar.window_end = two_windows_end;
	terms->windows.period_ns = terms->has_calendar ? 0 : terms->limit.period_ns;
	terms->windows.from_ns = take_time(reader);
	terms->windows.first_end_ns = take_time(reader);
	terms->windows.second_end_ns = take_time(reader);
	terms->windows.earliest_end_ns = take_time(reader);
}

static void take_window(struct decoder *reader, struct unpacked_ask *ask)
{
	struct limit *limit = &ask->terms.limit;
	const uint64_t bound = (uint64_t)take_fixed(reader, STATE_FIELD_BYTES, PENSTOCK_COUNT_MAX + 1);
	/* A headroom of 1 tells a window that has no room left for this ask from one that refuses everything. */
	ask->headroom = 1;
	limit->capacity = bound ? bound + ask->cost : 0;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		take_sliding_window(reader, ask);
	else
		take_fixed_window(reader, ask);
	if (reader_has_more(reader)) {
		ps_take_flow_terms(reader, limit);
		ask->headroom = (uint64_t)take_number(reader, limit->capacity);
	}
}

bool ps_ask_unpack(struct unpacked_ask *ask, const unsigned char *bytes, size_t length)
{
	struct decoder reader = { bytes, bytes + length, false };
	struct limit *limit = &ask->terms.limit;
	*ask = (struct unpacked_ask){ .action = take_byte(&reader, ACTION_RESET), .terms.limit.cold_factor = 1 };
	if (ask->action == ACTION_RESET)
		return true;
	const unsigned tag = take_byte(&reader, state_tag(PENSTOCK_FIXED_WINDOW));
	if (!ask->action || tag < state_tag(PENSTOCK_TOKEN_BUCKET))
		return false;
	limit->algorithm = tag % STATE_LONG;
	ask->cost = take_amount(&reader);
	ps_take_terms(&reader, limit);
	if (limit_is_bucket(limit))
		take_bucket(&reader, ask);
	else
		take_window(&reader, ask);
	return reader_is_done(&reader);
}
