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

void ps_spec_prepare(struct limit_spec *spec, const struct penstock_limit *wanted)
{
	struct limit *limit = &spec->limit;
	*spec = (struct limit_spec){ 0 };
	ps_limit_prepare(wanted, limit);
	spec->has_calendar = limit->calendar;
	limit->calendar = NULL;
	if (!limit_is_bucket(limit))
		limit->period_ns = (int64_t)divide_up((uint64_t)limit->period_ns, NS_PER_US) * NS_PER_US;
	spec->windows.calendar.window_end = two_windows_end;
	spec->windows.period_ns = spec->has_calendar ? 0 : limit->period_ns;
}

int64_t ps_spec_lifetime(const struct limit_spec *spec, int64_t redis_ns)
{
	const struct limit limit = spec_limit(spec);
	if (limit.algorithm == PENSTOCK_FIXED_WINDOW)
		return fixed_window_end(&limit, redis_ns) - redis_ns;
	if (limit.algorithm == PENSTOCK_TOTAL)
		return DRAIN_MAX_NS;
	if (!limit_is_bucket(&limit) || !limit.rate.drain)
		return limit.period_ns;
	return ticks_drain_time(&limit.rate, limit.rate.capacity) * limit.cold_factor +
	       (limit.rate.leaky ? 0 : limit.rate.max_wait_ns);
}

void ps_spec_set_windows(struct limit_spec *spec, const struct penstock_calendar *calendar, int64_t redis_ns)
{
	struct two_windows *windows = &spec->windows;
	const int64_t from_ns = later(redis_ns - PENSTOCK_HOUR, 0) / NS_PER_US * NS_PER_US;
	if (from_ns >= windows->from_ns && from_ns < windows->first_end_ns)
		return;
	windows->from_ns = from_ns;
	windows->first_end_ns = calendar->window_end(calendar, from_ns);
	windows->second_end_ns = calendar->window_end(calendar, windows->first_end_ns);
}

void ps_spec_close_windows(struct limit_spec *spec, const struct penstock_calendar *calendar, int64_t reached_ns)
{
	struct two_windows *windows = &spec->windows;
	if (!spec->limit.from_first_request && !spec->limit.unlimited)
		windows->earliest_end_ns = spec_covers(spec, reached_ns)
		                                   ? two_windows_end(&windows->calendar, reached_ns)
		                                   : calendar->window_end(calendar, reached_ns);
}

struct penstock_mark ps_spec_past_mark(const struct limit_spec *spec, const struct penstock_calendar *calendar,
                                       int64_t then_unix_ns, int64_t redis_ns)
{
	struct limit limit = spec->limit;
	limit.calendar = calendar;
	redis_ns -= redis_ns % NS_PER_US;
	then_unix_ns = later(then_unix_ns - then_unix_ns % NS_PER_US, NS_PER_US);
	return ps_algorithm_past_mark(&limit, then_unix_ns, (struct moment){ redis_ns, redis_ns });
}

/* The inverse of bucket_check(): the highest level at which the request passes. */
static uint128 highest_passing(const struct limit *limit, const struct limit_request *request)
{
	const struct bucket_rate *rate = &limit->rate;
	const uint128 fitting = (uint128)(limit->capacity - request->headroom - request->cost) * rate->unit;
	if (rate->leaky)
		return wide_least(fitting, (uint128)rate->drain * (uint64_t)leaky_max_wait(request, limit->capacity));
	return fitting + (uint128)rate->drain * (uint64_t)request->max_wait_ns;
}

/* Writes a block that only the script reads, after its length. It holds the lowest level that refuses, the cost, and
 * the drain per microsecond, all in units of value_grain(). A drain of 0 makes the script use exact arithmetic. */
static unsigned char *put_plain_bucket(unsigned char *out, const struct limit *limit,
                                       const struct limit_request *request, bool is_charge)
{
	const bool never = request_can_never_fit(request, limit->capacity);
	const uint64_t grain = value_grain(&limit->rate);
	const uint128 bound = never ? 0 : highest_passing(limit, request) / grain + 1;
	const uint128 ticks = never ? 0 : (uint128)request->cost * (limit->rate.unit / grain);
	const uint128 drain = (uint128)limit->rate.drain * (NS_PER_US / grain);
	const bool plain =
	        is_charge && !limit->is_variable && bound + ticks <= VALUE_SHORT_LEVELS && drain < VALUE_SHORT_LEVELS;
	*out++ = 3 * FIELD_BYTES;
	out = put_field(out, plain ? (uint64_t)bound : !never);
	out = put_field(out, plain ? (uint64_t)ticks : 0);
	return put_field(out, plain ? (uint64_t)drain : 0);
}

static unsigned char *put_bucket(unsigned char *out, enum opcode opcode, const struct limit *limit,
                                 const struct limit_request *request, const struct penstock_mark *mark)
{
	out = put_plain_bucket(out, limit, request, opcode <= OP_SHADOW_CHARGE);
	if (opcode == OP_REFUND) {
		out = ps_put_number(out, (uint64_t)mark->charged_ns / NS_PER_US);
		out = ps_put_number(out, (uint64_t)(mark->due_ns - mark->charged_ns));
		return ps_put_number(out, (uint64_t)(mark->ends_ns - mark->charged_ns));
	}
	out = ps_put_number(out, request->headroom);
	if (request->max_wait_ns == INT64_MAX || !limit->capacity)
		return out;
	if (limit->rate.leaky && request->headroom)
		out = ps_put_number(
		        out, (uint64_t)leaky_max_wait(request, limit->capacity)); /* the script reads the first */
	return ps_put_number(out, (uint64_t)request->max_wait_ns);
}

/* It begins with one more than the count that the request may use, or with 0 if no top-up could let it pass. */
static unsigned char *put_window(unsigned char *out, const struct limit_spec *spec, const struct limit_request *request,
                                 const struct penstock_mark *mark)
{
	const struct limit *limit = &spec->limit;
	const bool never = limit->is_variable ? request_can_never_fit(request, limit->capacity)
	                                      : !limit->capacity || request->cost > PENSTOCK_COUNT_MAX;
	out = put_field(out, never ? 0 : limit->capacity - request->headroom + 1);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW) {
		out = put_time(put_time(out, mark->charged_ns), limit->period_ns);
		out = wire_put(wire_put(out, limit->slots, 2), limit->records_max, 2);
	} else {
		out = put_time(out, mark->ends_ns);
		*out++ = spec->has_calendar          ? ALIGN_CALENDAR
		         : limit->from_first_request ? ALIGN_FIRST_REQUEST
		                                     : ALIGN_EPOCH;
		out = put_time(put_time(out, limit->period_ns), spec->windows.from_ns);
		out = put_time(put_time(out, spec->windows.first_end_ns), spec->windows.second_end_ns);
		out = put_time(out, spec->windows.earliest_end_ns);
	}
	return limit->is_variable && !never ? ps_put_number(ps_put_rate_params(out, limit), request->headroom) : out;
}

static unsigned char *put_total(unsigned char *out, const struct limit_spec *spec, uint64_t headroom,
                                const struct penstock_mark *mark)
{
	out = put_field(put_field(out, spec->limit.capacity), least(headroom, PENSTOCK_COUNT_MAX));
	out = put_time(put_time(out, spec->open_ns), mark->ends_ns);
	return put_time(put_field(out, least((uint64_t)mark->due_ns, PENSTOCK_COUNT_MAX)), mark->charged_ns);
}

void ps_op_pack(struct packed_op *packed, enum opcode opcode, const struct limit_spec *spec, uint64_t cost,
                uint64_t headroom, const struct penstock_mark *mark)
{
	static const struct penstock_mark no_mark;
	const struct limit *limit = &spec->limit;
	/* A cost too large for its field gets the whole capacity as headroom, so that it is still refused. */
	headroom = cost > PENSTOCK_COUNT_MAX ? cost : headroom;
	const struct limit_request request = { .cost = cost,
		                               .headroom = least(headroom, limit->capacity),
		                               .max_wait_ns = limit->rate.max_wait_ns };
	packed->bytes[0] = (unsigned char)opcode;
	packed->bytes[1] = value_tag(limit->algorithm);
	/* A reset is read only as far as its cost, since its limit may be unlimited and have no parameters. */
	ps_op_set_cost(packed, opcode == OP_RESET ? limit->from_first_request : cost);
	unsigned char *out = ps_put_params(packed->bytes + COST_OFFSET + FIELD_BYTES, limit);
	mark = mark ? mark : &no_mark;
	out = limit_is_bucket(limit)               ? put_bucket(out, opcode, limit, &request, mark)
	      : limit->algorithm == PENSTOCK_TOTAL ? put_total(out, spec, headroom, mark)
	                                           : put_window(out, spec, &request, mark);
	packed->length = (unsigned char)(out - packed->bytes);
}

void ps_op_set_cost(struct packed_op *packed, uint64_t cost)
{
	put_field(packed->bytes + COST_OFFSET, least(cost, PENSTOCK_COUNT_MAX));
}

/* ---- Unpacking ---- */

static void decode_bucket_mark(struct decoder *decoder, struct unpacked_op *op)
{
	struct penstock_mark *mark = &op->mark;
	mark->charged_ns = decode_duration(decoder, PENSTOCK_TIME_MAX / NS_PER_US) * NS_PER_US;
	mark->due_ns = mark->charged_ns + decode_duration(decoder, INT64_MAX - mark->charged_ns);
	mark->ends_ns = mark->charged_ns + decode_duration(decoder, INT64_MAX - mark->charged_ns);
	mark->rate_tag = rate_tag_of(&op->spec.limit.rate);
	op->has_mark = mark->charged_ns;
}

static void decode_bucket(struct decoder *decoder, struct unpacked_op *op)
{
	struct limit *limit = &op->spec.limit;
	limit->rate.wide = limit_needs_wide_levels(limit);
	decode_block(decoder);
	if (op->opcode == OP_REFUND) {
		decode_bucket_mark(decoder, op);
		return;
	}
	op->headroom = (uint64_t)decode_number(decoder, limit->capacity);
	limit->rate.max_wait_ns = limit->rate.leaky ? INT64_MAX : 0;
	for (int waits = 0; waits < 2 && decoder_has_more(decoder); waits++)
		limit->rate.max_wait_ns = decode_duration(decoder, PENSTOCK_PERIOD_MAX);
}

static void decode_sliding_window(struct decoder *decoder, struct unpacked_op *op)
{
	struct limit *limit = &op->spec.limit;
	op->has_mark = (op->mark.charged_ns = decode_time(decoder));
	decoder->failed |= decode_time(decoder) != limit->period_ns;
	limit->slots = (uint32_t)decode_fixed(decoder, 2, PENSTOCK_SLOTS_MAX);
	limit->records_max = (uint32_t)decode_fixed(decoder, 2, PENSTOCK_SLOTS_MAX + 1);
}

static void decode_fixed_window(struct decoder *decoder, struct unpacked_op *op)
{
	struct limit_spec *spec = &op->spec;
	op->has_mark = (op->mark.ends_ns = decode_time(decoder));
	const enum alignment alignment = decode_byte(decoder, ALIGN_CALENDAR);
	spec->has_calendar = alignment == ALIGN_CALENDAR;
	spec->limit.from_first_request = alignment == ALIGN_FIRST_REQUEST;
	decoder->failed |= decode_time(decoder) != spec->limit.period_ns;
	spec->windows.calendar.window_end = two_windows_end;
	spec->windows.period_ns = spec->has_calendar ? 0 : spec->limit.period_ns;
	spec->windows.from_ns = decode_time(decoder);
	spec->windows.first_end_ns = decode_time(decoder);
	spec->windows.second_end_ns = decode_time(decoder);
	spec->windows.earliest_end_ns = decode_time(decoder);
}

static void decode_window(struct decoder *decoder, struct unpacked_op *op)
{
	struct limit *limit = &op->spec.limit;
	limit->capacity = (uint64_t)decode_fixed(decoder, FIELD_BYTES, PENSTOCK_COUNT_MAX + 1);
	/* A headroom of 1 tells a window that has no room left for this cost from one that refuses everything. */
	op->headroom = 1;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		decode_sliding_window(decoder, op);
	else
		decode_fixed_window(decoder, op);
	if (decoder_has_more(decoder)) {
		ps_decode_rate_params(decoder, limit);
		op->headroom = (uint64_t)decode_number(decoder, limit->capacity);
	}
}

static void decode_total(struct decoder *decoder, struct unpacked_op *op)
{
	op->spec.limit.capacity = decode_amount(decoder);
	op->headroom = decode_amount(decoder);
	op->spec.open_ns = (int64_t)decode_fixed(decoder, FIELD_BYTES, PENSTOCK_PERIOD_MAX / NS_PER_US) * NS_PER_US;
	op->mark.ends_ns = decode_time(decoder);
	op->mark.due_ns = (int64_t)decode_amount(decoder);
	op->mark.charged_ns = decode_time(decoder);
	op->has_mark = op->mark.charged_ns || op->mark.ends_ns;
}

bool ps_op_unpack(struct unpacked_op *op, const unsigned char *bytes, size_t length)
{
	struct decoder decoder = { bytes, bytes + length, false };
	struct limit *limit = &op->spec.limit;
	*op = (struct unpacked_op){ .opcode = decode_byte(&decoder, OP_TOP_UP), .spec.limit.cold_factor = 1 };
	const unsigned tag = decode_byte(&decoder, value_tag(PENSTOCK_TOTAL));
	if (!op->opcode || tag < value_tag(PENSTOCK_TOKEN_BUCKET))
		return false;
	limit->algorithm = tag % VALUE_LONG;
	op->cost = decode_amount(&decoder);
	if (op->opcode == OP_RESET) {
		limit->from_first_request = op->cost;
		return !decoder.failed;
	}
	ps_decode_params(&decoder, limit);
	if (limit_is_bucket(limit))
		decode_bucket(&decoder, op);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		decode_total(&decoder, op);
	else
		decode_window(&decoder, op);
	return decoder_is_done(&decoder);
}
