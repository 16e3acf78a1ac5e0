/* Changes to a key's state that its limit cannot refuse: an overdraft, an operator's adjustment, and migration to
 * another limit. */
#include <assert.h>
#include <string.h>

#include "core/algorithm/algorithm.h"

uint128 ps_bucket_highest_level(const struct limit *limit)
{
	const struct bucket_rate *rate = &limit->rate;
	if (!rate->drain)
		return (uint128)PENSTOCK_COUNT_MAX * rate->unit;
	const uint128 highest = (uint128)(rate->drain / limit->cold_factor) * (DRAIN_MAX_NS + PENSTOCK_PERIOD_MAX);
	return rate->wide ? highest : wide_least(highest, UINT64_MAX);
}

static void advance_bucket(const struct limit *limit, union state *state, struct moment now)
{
	if (limit->is_variable)
		ps_variable_bucket_advance(limit, &state->variable, now);
	else
		bucket_charge(&limit->rate, &state->bucket, &(struct limit_request){ .now = now });
}

static void raise_level(const struct limit *limit, union state *state, uint128 ticks)
{
	const uint128 level = bucket_stored_level(&limit->rate, &state->bucket) + ticks;
	bucket_store_level(&limit->rate, &state->bucket, wide_least(level, ps_bucket_highest_level(limit)));
}

void ps_algorithm_overdraw(const struct limit *limit, union state *state, uint64_t amount, struct moment now)
{
	const struct limit_request request = { .cost = least(amount, PENSTOCK_COUNT_MAX), .now = now };
	if (!algorithm_stores(limit, &request))
		return;
	if (limit_is_bucket(limit)) {
		advance_bucket(limit, state, now);
		raise_level(limit, state, (uint128)request.cost * limit->rate.unit);
	} else {
		algorithm_charge(limit, state, &request, (struct penstock_decision){ .verdict = PENSTOCK_ALLOW });
	}
}

/* The charge joins a record of its slot. In a full ring it joins a later record, which errs towards refusing. */
static void record_past_use(const struct limit *limit, struct sliding_window *window, uint64_t amount, int64_t then_ns)
{
	amount = least(amount, PENSTOCK_COUNT_MAX - window->total);
	if (!amount || then_ns <= window->at_ns - limit->period_ns)
		return;
	const bool is_full = !sliding_has_room(limit, window);
	const uint32_t length = window->length;
	uint32_t age = length;
	while (age && sliding_record(limit, window, age - 1)->latest_ns >= then_ns)
		age--;
	if (age && (sliding_record_takes(limit, sliding_record(limit, window, age - 1), then_ns) ||
	            (is_full && age == length))) {
		sliding_record(limit, window, --age)->latest_ns = then_ns;
	} else if (age == length ||
	           (!is_full && !sliding_share_a_slot(limit, then_ns, sliding_record(limit, window, age)->latest_ns))) {
		for (uint32_t moved = window->length++; moved > age; moved--)
			*sliding_record(limit, window, moved) = *sliding_record(limit, window, moved - 1);
		*sliding_record(limit, window, age) = (struct window_record){ then_ns, 0 };
	}
	sliding_record(limit, window, age)->amount += amount;
	window->total += amount;
}

static void adjust_sliding(const struct limit *limit, union state *state, enum penstock_operation operation,
                           uint64_t amount, const struct penstock_mark *mark, struct moment now)
{
	struct sliding_window *window = &state->sliding;
	sliding_window_advance(limit, window, now.monotonic_ns);
	if (operation == PENSTOCK_TOP_UP)
		ps_algorithm_refund(limit, state, NULL, amount, REFUNDS_UNKNOWN, now);
	else if (mark)
		record_past_use(limit, window, amount, earlier(mark->charged_ns, window->at_ns));
	else
		sliding_window_charge(limit, window, amount, now.monotonic_ns);
}

static void adjust_fixed(const struct limit *limit, struct fixed_window *window, enum penstock_operation operation,
                         uint64_t amount, const struct penstock_mark *mark, int64_t unix_ns)
{
	if (unix_ns >= window->ends_ns)
		*window = (struct fixed_window){ .ends_ns = mark ? mark->ends_ns : fixed_window_end(limit, unix_ns) };
	if (operation != PENSTOCK_TOP_UP) {
		fixed_window_charge(limit, window, amount, unix_ns);
		return;
	}
	*window = topped_up_window(window->ends_ns, fixed_window_debit(window), fixed_window_credit(window));
	fixed_window_lower(window, amount, -CREDIT_MAX);
}

static void top_up_bucket(const struct limit *limit, union state *state, uint64_t amount, struct moment now)
{
	advance_bucket(limit, state, now);
	const uint128 level = bucket_stored_level(&limit->rate, &state->bucket);
	const uint128 floor = limit->is_variable ? ps_variable_bucket_floor(limit, &state->variable, now) : 0;
	bucket_store_level(&limit->rate, &state->bucket,
	                   wide_greatest(wide_excess(level, (uint128)amount * limit->rate.unit), floor));
}

bool ps_algorithm_adjust(const struct limit *limit, union state *state, enum penstock_operation operation,
                         uint64_t amount, const struct penstock_mark *mark, struct moment now)
{
	const bool is_fixed = limit->algorithm == PENSTOCK_FIXED_WINDOW;
	amount = least(amount, PENSTOCK_COUNT_MAX);
	if (limit->unlimited || !amount || (is_fixed && mark && mark->ends_ns <= now.unix_ns))
		return false;
	if (is_fixed)
		adjust_fixed(limit, &state->fixed, operation, amount, mark, now.unix_ns);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		adjust_sliding(limit, state, operation, amount, mark, now);
	else if (operation != PENSTOCK_TOP_UP)
		ps_algorithm_overdraw(limit, state, amount, now);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		total_add(&state->total, 0, amount, now.monotonic_ns);
	else
		top_up_bucket(limit, state, amount, now);
	return true;
}

struct penstock_mark ps_algorithm_past_mark(const struct limit *limit, int64_t then_unix_ns, struct moment now)
{
	const int64_t ago_ns = later(now.unix_ns - then_unix_ns, 0);
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW && !limit->unlimited)
		return (struct penstock_mark){ .ends_ns = fixed_window_end(limit, now.unix_ns - ago_ns) };
	return (struct penstock_mark){ .charged_ns = now.monotonic_ns - ago_ns };
}

void ps_bucket_extend_queue(const struct limit *limit, union state *state, int64_t ends_ns)
{
	const uint128 level = (uint128)limit->rate.drain * (uint64_t)later(ends_ns - state->bucket.at_ns, 0);
	raise_level(limit, state, wide_excess(level, bucket_stored_level(&limit->rate, &state->bucket)));
}

/* Rounded up, so that a change of rate forgives nothing. */
static uint128 convert_ticks(uint128 ticks, uint64_t old_unit, uint64_t unit)
{
	return wide_least(ticks / old_unit, UINT64_MAX) * unit + divide_up(ticks % old_unit * unit, old_unit);
}

/* Returns: the ticks that the key has used, and in `current` its state as of now. */
static uint128 ticks_used(const struct limit *limit, const union state *state, struct moment now, union state *current)
{
	*current = (union state){ .variable = { .warmth_ns = 0 } };
	memcpy(current, state, algorithm_state_bytes(limit));
	advance_bucket(limit, current, now);
	return bucket_stored_level(&limit->rate, &current->bucket) -
	       (limit->is_variable ? ps_variable_bucket_floor(limit, &current->variable, now) : 0);
}

uint64_t ps_algorithm_used(const struct limit *limit, const union state *state, struct moment now)
{
	if (limit->unlimited)
		return 0;
	if (limit->algorithm == PENSTOCK_TOTAL)
		return excess(state->total.used, state->total.added);
	if (!limit_is_bucket(limit))
		return excess(PENSTOCK_COUNT_MAX,
		              window_check(limit->algorithm, limit, state, PENSTOCK_COUNT_MAX, 0, now).remaining);
	union state current;
	const uint128 most = (uint128)PENSTOCK_COUNT_MAX * limit->rate.unit;
	return divide_up(wide_least(ticks_used(limit, state, now, &current), most), limit->rate.unit);
}

static void migrate_bucket(const struct limit *old_limit, const union state *old_state, const struct limit *limit,
                           union state *state, struct moment now)
{
	union state moved;
	const uint128 used = ticks_used(old_limit, old_state, now, &moved);
	if (old_limit->warmup_ns && limit->warmup_ns)
		moved.variable.warmth_ns = (int64_t)scale_down(
		        (uint64_t)moved.variable.warmth_ns, (uint64_t)limit->warmup_ns, (uint64_t)old_limit->warmup_ns);
	else
		moved.variable = (struct variable_bucket){ .bucket = moved.bucket };
	bucket_store_level(&limit->rate, &moved.bucket,
	                   limit->is_variable ? ps_variable_bucket_floor(limit, &moved.variable, now) : 0);
	raise_level(limit, &moved, convert_ticks(used, old_limit->rate.unit, limit->rate.unit));
	memcpy(state, &moved, algorithm_state_bytes(limit));
}

static void migrate_sliding(const struct limit *old_limit, const struct sliding_window *old, const struct limit *limit,
                            struct sliding_window *window, int64_t now_ns)
{
	if (window != old) {
		/* Records that find no room are merged into the oldest one kept, and so expire later. */
		*window = (struct sliding_window){ old->at_ns, .total = old->total };
		ps_ring_reserve(limit, window, old->length);
		const uint32_t surplus = (uint32_t)excess(old->length, sliding_ring_size(limit, window));
		window->length = old->length - surplus;
		for (uint32_t age = surplus; age < old->length; age++)
			*sliding_record(limit, window, age - surplus) = *sliding_record(old_limit, old, age);
		for (uint32_t age = 0; age < surplus; age++)
			sliding_record(limit, window, 0)->amount += sliding_record(old_limit, old, age)->amount;
	}
	/* What expired under the old period stays expired under a longer one. */
	const struct limit until_now = { .period_ns = old_limit->period_ns, .ring_size = limit->ring_size };
	sliding_window_advance(&until_now, window, now_ns);
}

static void migrate_fixed(const struct limit *old_limit, struct fixed_window old, const struct limit *limit,
                          struct fixed_window *window, int64_t unix_ns)
{
	*window = old;
	if (unix_ns < old.ends_ns && limit->period_ns != old_limit->period_ns)
		window->ends_ns = fixed_window_end(limit, unix_ns);
}

void ps_algorithm_migrate(const struct limit *old_limit, const union state *old_state, const struct limit *limit,
                          union state *state, struct moment now)
{
	assert(old_limit->algorithm == limit->algorithm);
	if (old_limit->unlimited || limit->unlimited)
		algorithm_clear(limit, state, algorithm_state_bytes(limit));
	else if (limit_is_bucket(limit))
		migrate_bucket(old_limit, old_state, limit, state, now);
	else if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		migrate_sliding(old_limit, &old_state->sliding, limit, &state->sliding, now.monotonic_ns);
	else if (limit->algorithm == PENSTOCK_TOTAL)
		state->total = old_state->total;
	else
		migrate_fixed(old_limit, old_state->fixed, limit, &state->fixed, now.unix_ns);
}
