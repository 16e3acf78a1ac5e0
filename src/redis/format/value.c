#include "redis/format/value.h"

#include "redis/format/decoder.h"

/* No request is told to wait until later than this. */
#define WAIT_END_MAX_NS (PENSTOCK_TIME_MAX + DRAIN_MAX_NS + 8 * PENSTOCK_PERIOD_MAX)

/* ---- Writing ---- */

unsigned char *ps_put_number(unsigned char *out, uint64_t value)
{
	*out = (unsigned char)(value ? 8 - __builtin_clzll(value) / 8 : 0);
	return wire_put(out + 1, value, *out);
}

unsigned char *ps_put_rate_params(unsigned char *out, const struct limit *limit)
{
	const uint64_t numbers[] = { limit->rate.unit,
		                     limit->rate.drain,
		                     limit->capacity,
		                     (uint64_t)limit->warmup_ns,
		                     limit->cold_factor,
		                     (uint64_t)limit->ramp_over_ns,
		                     (uint64_t)(limit->ramp_start_ns / PENSTOCK_SECOND),
		                     (uint64_t)(limit->ramp_start_ns % PENSTOCK_SECOND),
		                     limit->ramp_from_drain };
	const size_t count = limit->ramp_over_ns ? 9 : limit->is_variable ? 5 : 3;
	unsigned char *end = out + 1;
	for (size_t i = 0; i < count; i++)
		end = ps_put_number(end, numbers[i]);
	*out = (unsigned char)(end - out - 1);
	return end;
}

unsigned char *ps_put_params(unsigned char *out, const struct limit *limit)
{
	if (limit_is_bucket(limit))
		return ps_put_rate_params(out, limit);
	unsigned char *end = out + 1;
	if (limit->algorithm != PENSTOCK_TOTAL)
		end = ps_put_number(end, (uint64_t)limit->period_ns / NS_PER_US);
	*out = (unsigned char)(end - out - 1);
	return end;
}

static unsigned char *put_header(unsigned char *out, const struct limit *limit, bool is_long, int64_t time_ns,
                                 uint64_t amount)
{
	*out = value_tag(limit->algorithm) | (is_long ? VALUE_LONG : 0);
	return ps_put_params(put_field(put_time(out + 1, time_ns), amount), limit);
}

static unsigned char *put_level(unsigned char *out, uint128 level)
{
	if (!(level >> 64))
		return ps_put_number(out, (uint64_t)level);
	*out = (unsigned char)(16 - __builtin_clzll((uint64_t)(level >> 64)) / 8);
	return wire_put(wire_put(out + 1, (uint64_t)level, 8), (uint64_t)(level >> 64), *out - 8U);
}

static unsigned char *put_bucket(unsigned char *out, const struct stored_value *stored)
{
	const struct limit *limit = &stored->limit;
	const struct variable_bucket *bucket = &stored->state->variable;
	const int64_t at_ns = bucket->bucket.at_ns;
	const uint128 level = bucket_stored_level(&limit->rate, &bucket->bucket);
	const uint64_t change = stored_change_field(stored), grain = value_grain(&limit->rate);
	if (!limit->is_variable && !change && level < (uint128)VALUE_SHORT_LEVELS * grain &&
	    (uint64_t)level % grain == 0)
		return put_header(out, limit, false, at_ns, (uint64_t)level / grain);

	out = put_level(put_header(out, limit, true, at_ns, change), level);
	const int64_t spans_ns[] = { bucket->warmth_ns, bucket->queued_until_ns - at_ns,
		                     bucket->busy_until_ns - at_ns };
	for (size_t i = 0; i < LENGTH_OF(spans_ns); i++)
		out = ps_put_number(out, limit->warmup_ns ? (uint64_t)later(spans_ns[i], 0) : 0);
	return out;
}

static unsigned char *put_sliding_window(unsigned char *out, const struct limit *limit,
                                         const struct sliding_window *window)
{
	out = put_header(out, limit, false, window->at_ns, window->total);
	for (uint32_t age = 0; age < window->length; age++) {
		const struct window_record *record = sliding_record(limit, window, age);
		out = put_field(put_time(out, record->latest_ns), record->amount);
	}
	return out;
}

static unsigned char *put_fixed_window(unsigned char *out, const struct limit *limit, const struct fixed_window *window)
{
	out = put_header(out, limit, false, window->ends_ns, fixed_window_debit(window));
	return fixed_window_is_topped_up(window) ? put_field(out, fixed_window_credit(window)) : out;
}

static unsigned char *put_total(unsigned char *out, const struct limit *limit, const struct total *total)
{
	out = put_header(out, limit, false, total->open_until_ns, total->used);
	return put_time(put_field(put_field(out, total->added), total->open), total->since_ns);
}

size_t ps_value_write(const struct stored_value *stored, unsigned char *value)
{
	const struct limit *limit = &stored->limit;
	const union state *state = stored->state;
	if (!stored->exists)
		return 0;
	if (limit_is_bucket(limit))
		return (size_t)(put_bucket(value, stored) - value);
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		return (size_t)(put_sliding_window(value, limit, &state->sliding) - value);
	if (limit->algorithm == PENSTOCK_TOTAL)
		return (size_t)(put_total(value, limit, &state->total) - value);
	return (size_t)(put_fixed_window(value, limit, &state->fixed) - value);
}

int64_t ps_value_expiry_ms(const struct stored_value *stored, int64_t now_ns)
{
	if (!stored->exists)
		return 1;
	const struct limit *limit = &stored->limit;
	if (limit->algorithm == PENSTOCK_TOTAL)
		return PENSTOCK_TIME_MAX / PENSTOCK_MILLISECOND;
	int64_t expiry_ns = algorithm_expiry(limit, stored->state, (struct moment){ now_ns, now_ns });
	if (limit->warmup_ns)
		expiry_ns = later(expiry_ns, stored->state->bucket.at_ns + 1);
	if (expiry_ns == INT64_MAX) /* a level that never drains is kept for a year */
		expiry_ns = stored->state->bucket.at_ns + PENSTOCK_PERIOD_MAX;
	const int64_t expiry_ms = (int64_t)divide_up((uint64_t)later(expiry_ns, 1), PENSTOCK_MILLISECOND);
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return expiry_ms + WINDOW_GRACE_MS;
	return later(expiry_ms, stored->change.until_ms);
}

/* ---- Reading ---- */

/* The steps of a warm-up or a ramp must divide its rates, or one step might have a rate of zero. */
static bool rate_is_valid(const struct limit *limit)
{
	const struct bucket_rate *rate = &limit->rate;
	if (!rate->unit || !limit->cold_factor || !rate->drain != !limit->capacity)
		return false;
	if (limit_is_bucket(limit)
	            ? rate->capacity > (uint128)(rate->drain / limit->cold_factor) * (uint64_t)DRAIN_MAX_NS
	            : limit->warmup_ns != 0)
		return false;
	if (!limit->is_variable)
		return true;
	const uint64_t steps = (uint64_t)(limit->ramp_over_ns ? RATE_STEPS : 1) *
	                       (limit->warmup_ns ? RATE_STEPS * limit->cold_factor : 1);
	return steps > 1 && rate->drain && rate->drain % steps == 0 && limit->ramp_from_drain % steps == 0 &&
	       (limit->warmup_ns || limit->cold_factor == 1);
}

void ps_decode_rate_params(struct decoder *decoder, struct limit *limit)
{
	struct decoder params = decode_block(decoder);
	struct bucket_rate *rate = &limit->rate;
	rate->unit = (uint64_t)decode_number(&params, INT64_MAX);
	rate->drain = (uint64_t)decode_number(&params, INT64_MAX);
	limit->capacity = (uint64_t)decode_number(&params, PENSTOCK_COUNT_MAX);
	rate->capacity = (uint128)limit->capacity * rate->unit;
	rate->leaky = limit->algorithm == PENSTOCK_LEAKY_BUCKET;
	rate->wide = true;
	if ((limit->is_variable = decoder_has_more(&params))) {
		limit->warmup_ns = decode_duration(&params, PENSTOCK_PERIOD_MAX);
		limit->cold_factor = (uint32_t)decode_number(&params, UINT16_MAX);
	}
	if (decoder_has_more(&params)) {
		limit->ramp_over_ns = decode_duration(&params, PENSTOCK_PERIOD_MAX);
		limit->ramp_start_ns = decode_duration(&params, PENSTOCK_TIME_MAX / PENSTOCK_SECOND) * PENSTOCK_SECOND;
		limit->ramp_start_ns += decode_duration(&params, PENSTOCK_SECOND);
		limit->ramp_from_drain = (uint64_t)decode_number(&params, rate->drain);
	}
	decoder->failed |= !decoder_is_done(&params) || !rate_is_valid(limit);
}

void ps_decode_params(struct decoder *decoder, struct limit *limit)
{
	if (limit_is_bucket(limit)) {
		ps_decode_rate_params(decoder, limit);
		return;
	}
	struct decoder params = decode_block(decoder);
	const int64_t longest_ns =
	        limit->algorithm == PENSTOCK_FIXED_WINDOW ? PENSTOCK_FIXED_PERIOD_MAX : PENSTOCK_PERIOD_MAX;
	limit->period_ns = limit->algorithm == PENSTOCK_TOTAL
	                           ? PENSTOCK_PERIOD_MAX
	                           : decode_duration(&params, longest_ns / NS_PER_US) * NS_PER_US;
	decoder->failed |= !decoder_is_done(&params) || !limit->period_ns;
}

/* The level is bounded as the core bounds it, so that its times fit in 64 bits whatever the value holds. */
static bool read_bucket(struct decoder *tail, bool is_long, const struct limit *limit, struct variable_bucket *bucket)
{
	const struct bucket_rate *rate = &limit->rate;
	const int64_t at_ns = bucket->bucket.at_ns;
	if (!is_long) {
		bucket_store_level(rate, &bucket->bucket, (uint128)bucket->bucket.level_low * value_grain(rate));
	} else {
		bucket_store_level(rate, &bucket->bucket, decode_number(tail, ~(uint128)0));
		bucket->warmth_ns = decode_duration(tail, limit->warmup_ns);
		bucket->queued_until_ns = at_ns + decode_duration(tail, WAIT_END_MAX_NS - at_ns);
		bucket->busy_until_ns = at_ns + decode_duration(tail, WAIT_END_MAX_NS - at_ns);
	}
	return !rate->drain ||
	       bucket_stored_level(rate, &bucket->bucket) <=
	               (uint128)(rate->drain / limit->cold_factor) * (DRAIN_MAX_NS + 2 * PENSTOCK_PERIOD_MAX);
}

static bool read_records(struct decoder *tail, const struct limit *limit, struct sliding_window *window)
{
	uint128 total = 0;
	while (decoder_has_more(tail)) {
		struct window_record *record = sliding_record(limit, window, window->length++);
		record->latest_ns = decode_time(tail);
		total += record->amount = decode_amount(tail);
	}
	return total == window->total;
}

static size_t ring_size(size_t length, size_t charges)
{
	return length / VALUE_RECORD_BYTES + charges + 1;
}

size_t ps_stored_bytes(size_t length, size_t charges)
{
	return (sizeof(union state) + ring_size(length, charges) * sizeof(struct window_record) + 15) & ~(size_t)15;
}

static bool read_body(struct stored_value *stored, struct decoder *decoder, bool is_long)
{
	struct limit *limit = &stored->limit;
	union state *state = stored->state;
	const int64_t time_ns = decode_time(decoder);
	const uint64_t amount = decode_amount(decoder);
	ps_decode_params(decoder, limit);
	if (decoder->failed)
		return false;

	if (limit_is_bucket(limit)) {
		state->bucket = (struct bucket){ .at_ns = time_ns, .level_low = amount };
		if (is_long)
			stored->change = (struct rate_change){ (int64_t)(amount / 2), amount % 2 };
		return read_bucket(decoder, is_long, limit, &state->variable);
	}
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW) {
		state->fixed = (struct fixed_window){ .ends_ns = time_ns, .used = amount };
		if (decoder_has_more(decoder))
			state->fixed = topped_up_window(time_ns, amount,
			                                (uint64_t)decode_fixed(decoder, FIELD_BYTES, CREDIT_MAX));
		return true;
	}
	if (limit->algorithm == PENSTOCK_TOTAL) {
		state->total =
		        (struct total){ .used = amount, .added = decode_amount(decoder), .open_until_ns = time_ns };
		state->total.open = decode_amount(decoder);
		state->total.since_ns = decode_time(decoder);
		return true;
	}
	state->sliding = (struct sliding_window){ .at_ns = time_ns, .total = amount };
	return read_records(decoder, limit, &state->sliding);
}

bool ps_stored_read(struct stored_value *stored, enum penstock_algorithm algorithm, const void *value, size_t length,
                    size_t charges)
{
	stored->exists = length;
	stored->change = (struct rate_change){ 0 };
	stored->limit = (struct limit){ .algorithm = algorithm,
		                        .cold_factor = 1,
		                        .ring_size = (uint32_t)ring_size(length, charges) };
	memset(stored->state, 0, sizeof *stored->state);
	if (!length)
		return true;
	const unsigned char *bytes = value;
	if (length < VALUE_HEADER_BYTES || (*bytes & ~VALUE_LONG) != value_tag(algorithm))
		return false;
	struct decoder decoder = { bytes + 1, bytes + length, false };
	return read_body(stored, &decoder, *bytes & VALUE_LONG) && decoder_is_done(&decoder);
}

static bool same_params(const struct limit *first, const struct limit *second)
{
	if (!limit_is_bucket(first))
		return first->period_ns == second->period_ns;
	return limits_share_a_rate(first, second) && first->capacity == second->capacity &&
	       first->warmup_ns == second->warmup_ns && first->cold_factor == second->cold_factor &&
	       first->ramp_over_ns == second->ramp_over_ns && first->ramp_start_ns == second->ramp_start_ns &&
	       first->ramp_from_drain == second->ramp_from_drain;
}

static void note_change(struct stored_value *stored, const struct limit *limit, struct moment now)
{
	const struct limit *old = &stored->limit;
	if (!old->rate.drain || limits_share_a_rate(old, limit))
		return;
	const int64_t at_ns = stored->state->bucket.at_ns, until_ms = stored->change.until_ms;
	const int64_t drained_ns = later(algorithm_expiry(old, stored->state, now), at_ns + 1);
	stored->change = (struct rate_change){
		.until_ms = later(until_ms, (drained_ns - 1) / PENSTOCK_MILLISECOND + 1),
		.repeated = later(at_ns, now.monotonic_ns) / PENSTOCK_MILLISECOND < until_ms,
	};
}

bool ps_stored_set_limit(struct stored_value *stored, const struct limit *limit, struct moment now)
{
	const struct limit old = stored->limit;
	const bool carries = stored->exists && !same_params(&old, limit);
	if (carries && limit_is_bucket(limit))
		note_change(stored, limit, now);
	stored->limit = *limit;
	stored->limit.ring_size = old.ring_size;
	if (carries)
		ps_algorithm_migrate(&old, stored->state, &stored->limit, stored->state, now);
	return carries;
}

void ps_stored_refund(struct stored_value *stored, const struct penstock_mark *mark, uint64_t amount, struct moment now)
{
	const bool is_in_doubt = mark && limit_is_bucket(&stored->limit) && stored_change_field(stored) % 2 &&
	                         mark->charged_ns != stored->state->bucket.at_ns;
	if (!is_in_doubt)
		ps_algorithm_refund(&stored->limit, stored->state, mark, amount, REFUNDS_UNKNOWN, now);
	/* A total's key does not expire, so it is removed once it is as good as new. */
	if (stored->limit.algorithm == PENSTOCK_TOTAL && total_is_unused(&stored->state->total)) {
		stored->state->total = (struct total){ 0 };
		stored->exists = false;
	}
}

bool ps_stored_adjust(struct stored_value *stored, enum penstock_operation operation, uint64_t amount,
                      const struct penstock_mark *mark, struct moment now)
{
	const bool is_changed = ps_algorithm_adjust(&stored->limit, stored->state, operation, amount, mark, now);
	stored->exists |= is_changed;
	return is_changed;
}
