/* Refunds for each algorithm. What has drained or expired is not refunded, since other requests may have been admitted
 * in its place. */
#include "core/algorithm/algorithm.h"

static uint128 present_level(const struct limit *limit, const union state *state, struct moment now)
{
	if (!limit->is_variable)
		return bucket_level(&limit->rate, &state->bucket, now.monotonic_ns);
	struct variable_bucket current = state->variable;
	ps_variable_bucket_advance(limit, &current, now);
	return bucket_stored_level(&limit->rate, &current.bucket);
}

/* A lower bound on the level ever since the charge. At least that much of the charge has not drained yet. */
static uint128 lowest_level_since(const struct limit *limit, const struct penstock_mark *mark, uint64_t refunded_since,
                                  int64_t now_ns)
{
	if (limit->is_variable || refunded_since >= PENSTOCK_COUNT_MAX)
		return 0;
	const uint128 undrained = (uint128)limit->rate.drain * (uint64_t)later(mark->ends_ns - 1 - now_ns, 0);
	return wide_excess(undrained, (uint128)refunded_since * limit->rate.unit);
}

static uint128 refundable_ticks(const struct limit *limit, const union state *state, const struct penstock_mark *mark,
                                uint128 ticks, uint64_t refunded_since, struct moment now)
{
	const struct bucket_rate *rate = &limit->rate;
	/* A state from before a charge does not hold it: Redis's clock was set back, or the charge was lost. */
	if (mark && (mark->rate_tag != rate_tag_of(rate) || mark->charged_ns > state->bucket.at_ns))
		return 0;
	const int64_t now_ns = later(now.monotonic_ns, state->bucket.at_ns);
	const bool is_last = mark && mark->ends_ns == bucket_empty_at(rate, &state->bucket);
	if (is_last && mark->charged_ns == state->bucket.at_ns)
		return ticks;

	/* With a queue, lowering the level would give the next request a slot that is already taken. So only the last
	 * request in the queue can be refunded. */
	if (rate->leaky || present_level(limit, state, now) > rate->capacity)
		return is_last && (rate->leaky || now_ns < mark->due_ns) ? ticks : 0;
	if (!mark)
		return ticks;
	const uint128 own = wide_excess(ticks, (uint128)rate->drain * (uint64_t)later(now_ns - mark->due_ns, 0));
	const uint128 lowest = lowest_level_since(limit, mark, refunded_since, now_ns);
	return lowest > own ? wide_least(lowest, ticks) : own;
}

static void refund_bucket(const struct limit *limit, union state *state, const struct penstock_mark *mark,
                          uint64_t amount, uint64_t refunded_since, struct moment now)
{
	const struct bucket_rate *rate = &limit->rate;
	const uint128 ticks = refundable_ticks(limit, state, mark, (uint128)amount * rate->unit, refunded_since, now);
	bucket_store_level(rate, &state->bucket, wide_excess(bucket_stored_level(rate, &state->bucket), ticks));
}

/* Returns: the part of `amount` that the record held. An emptied record is removed, so an exact window stays exact. */
static uint64_t refund_record(const struct limit *limit, struct sliding_window *window, uint32_t age, uint64_t amount)
{
	struct window_record *record = sliding_record(limit, window, age);
	amount = least(amount, record->amount);
	record->amount -= amount;
	window->total -= amount;
	if (amount && !record->amount)
		sliding_remove_record(limit, window, age);
	return amount;
}

static void refund_sliding(const struct limit *limit, struct sliding_window *window, const struct penstock_mark *mark,
                           uint64_t amount, int64_t now_ns)
{
	if (!mark) {
		while (amount && window->length && sliding_record(limit, window, window->length - 1)->amount)
			amount -= refund_record(limit, window, window->length - 1, amount);
		return;
	}
	if (mark->charged_ns <= later(now_ns, window->at_ns) - limit->period_ns)
		return;
	uint32_t age = window->length;
	while (age && sliding_record(limit, window, age - 1)->latest_ns >= mark->charged_ns)
		age--;
	if (age < window->length)
		refund_record(limit, window, age, amount);
}

/* Without a top-up, a refund of more than is used means that the charge has been forgotten, as by an eviction. */
static void refund_fixed(struct fixed_window *window, const struct penstock_mark *mark, uint64_t amount)
{
	if (!mark || mark->ends_ns == window->ends_ns)
		fixed_window_lower(window, amount, mark && fixed_window_is_topped_up(window) ? -CREDIT_MAX : 0);
}

#define RESET_SHIFT_NS 1000 /* Redis keeps times to the microsecond */

bool ps_window_reset(const struct limit *limit, union state *state)
{
	/* A fixed window's marks hold its end. One that starts at the first request gets a new end anyway. */
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW && !limit->from_first_request && state->fixed.ends_ns) {
		state->fixed = (struct fixed_window){ .ends_ns = state->fixed.ends_ns + RESET_SHIFT_NS };
		return true;
	}
	struct sliding_window *window = &state->sliding;
	if (limit->algorithm != PENSTOCK_SLIDING_WINDOW || !window->length)
		return false;
	const int64_t latest_ns = sliding_record(limit, window, window->length - 1)->latest_ns;
	ps_ring_free(limit, window);
	*window = (struct sliding_window){ window->at_ns, .length = 1 };
	*sliding_record(limit, window, 0) = (struct window_record){ latest_ns, 0 };
	return true;
}

void ps_algorithm_refund(const struct limit *limit, union state *state, const struct penstock_mark *mark,
                         uint64_t amount, uint64_t refunded_since, struct moment now)
{
	if (limit->unlimited)
		return;
	if (limit_is_bucket(limit))
		refund_bucket(limit, state, mark, amount, refunded_since, now);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		refund_sliding(limit, &state->sliding, mark, amount, now.monotonic_ns);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		total_settle(&state->total, mark, amount, now.monotonic_ns);
	else
		refund_fixed(&state->fixed, mark, amount);
}
