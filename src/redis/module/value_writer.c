#include "redis/module/value_writer.h"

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
	return put_fixed(out + 1, level, *out);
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
	return (size_t)(put_header(value, limit, false, state->fixed.ends_ns, state->fixed.used) - value);
}

int64_t ps_value_expiry_ms(const struct stored_value *stored, int64_t now_ns)
{
	if (!stored->exists)
		return 1;
	const struct limit *limit = &stored->limit;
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
