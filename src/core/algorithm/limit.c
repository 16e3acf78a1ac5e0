#include "core/algorithm/limit.h"

#define DEFAULT_COLD_FACTOR 3
#define COLD_FACTOR_MAX 1000
#define TICKS_MAX (UINT64_C(1) << 62)

static uint64_t common_divisor(uint64_t first, uint64_t second)
{
	while (second) {
		const uint64_t rest = first % second;
		first = second;
		second = rest;
	}
	return first;
}

static struct bucket_rate reduced_rate(uint64_t count, int64_t period_ns)
{
	const uint64_t divisor = common_divisor(count, (uint64_t)period_ns);
	return (struct bucket_rate){ .unit = (uint64_t)period_ns / divisor, .drain = count / divisor };
}

static const char *misplaced_setting(const struct penstock_limit *wanted, bool is_bucket)
{
	if (!is_bucket && (wanted->capacity || wanted->max_wait_ns > 0 || wanted->warmup_ns))
		return "only the buckets have a capacity, a max_wait or a warm-up";
	if (wanted->cold_factor && !wanted->warmup_ns)
		return "a cold_factor needs a warm-up";
	if (wanted->slots && wanted->algorithm != PENSTOCK_SLIDING_WINDOW)
		return "only a sliding window has slots";
	if ((wanted->from_first_request || wanted->calendar) && wanted->algorithm != PENSTOCK_FIXED_WINDOW)
		return "only a fixed window can be aligned";
	if (wanted->ramp.over_ns && wanted->algorithm == PENSTOCK_TOTAL)
		return "a total has no ramp";
	if (wanted->from_first_request && wanted->calendar)
		return "a window follows either the calendar or the first request";
	return NULL;
}

static const char *period_problem(const struct penstock_limit *wanted)
{
	if (wanted->count == PENSTOCK_UNLIMITED || wanted->algorithm == PENSTOCK_TOTAL ||
	    period_is_valid(wanted->period_ns))
		return NULL;
	if (wanted->algorithm != PENSTOCK_FIXED_WINDOW || wanted->period_ns < PENSTOCK_PERIOD_MAX)
		return "the period must be from 1 ms to a year";
	return wanted->period_ns > PENSTOCK_FIXED_PERIOD_MAX ? "a fixed window can last ten years at most" : NULL;
}

static const char *setting_out_of_range(const struct penstock_limit *wanted)
{
	if (wanted->count > PENSTOCK_COUNT_MAX && wanted->count != PENSTOCK_UNLIMITED)
		return "the count must be below 2^53";
	if (period_problem(wanted))
		return period_problem(wanted);
	if (wanted->capacity > PENSTOCK_COUNT_MAX)
		return "the capacity must be below 2^53";
	if (wanted->max_wait_ns < PENSTOCK_NO_WAIT || wanted->max_wait_ns > PENSTOCK_PERIOD_MAX)
		return "max_wait must be from 0 to a year";
	if (wanted->slots > PENSTOCK_SLOTS_MAX)
		return "there can be 10000 slots at most";
	if (wanted->warmup_ns && !period_is_valid(wanted->warmup_ns))
		return "a warm-up must last from 1 ms to a year";
	if (wanted->cold_factor > COLD_FACTOR_MAX)
		return "cold_factor must be from 1 to 1000";
	return NULL;
}

/* Make the ticks `factor` times finer. Returns: false if they no longer fit. */
static bool refine_ticks(struct limit *limit, uint64_t factor)
{
	if ((uint128)greatest(limit->rate.unit, limit->rate.drain) * factor > TICKS_MAX)
		return false;
	limit->rate.unit *= factor;
	limit->rate.drain *= factor;
	limit->ramp_from_drain *= factor;
	return true;
}

static const char *const too_extreme = "the rate is too extreme to climb to in exact steps";

static const char *prepare_ramp(const struct penstock_limit *wanted, struct limit *limit)
{
	const struct penstock_ramp *ramp = &wanted->ramp;
	if (!period_is_valid(ramp->over_ns))
		return "a ramp must last from 1 ms to a year";
	if (ramp->start_unix_ns < 0 || ramp->start_unix_ns > PENSTOCK_TIME_MAX)
		return "a ramp must start between 1970 and 2115";
	if (!period_is_valid(ramp->from_period_ns))
		return "the period that a ramp starts from must be from 1 ms to a year";
	const uint128 from_per_period = (uint128)ramp->from_count * (uint64_t)wanted->period_ns;
	if (from_per_period > (uint128)wanted->count * (uint64_t)ramp->from_period_ns)
		return "a ramp cannot start above the rate that it rises to";
	if (!limit_is_bucket(limit) && from_per_period % (uint64_t)ramp->from_period_ns)
		return "a window's ramp must start from a whole count per window";

	const struct bucket_rate from = reduced_rate(ramp->from_count, ramp->from_period_ns);
	if (!refine_ticks(limit, from.unit / common_divisor(from.unit, limit->rate.unit)))
		return too_extreme;
	limit->ramp_from_drain = from.drain * (limit->rate.unit / from.unit);
	limit->ramp_start_ns = ramp->start_unix_ns;
	limit->ramp_over_ns = ramp->over_ns;
	return refine_ticks(limit, RATE_STEPS) ? NULL : too_extreme;
}

static const char *prepare_variable_rate(const struct penstock_limit *wanted, struct limit *limit)
{
	limit->is_variable = wanted->ramp.over_ns || wanted->warmup_ns;
	const char *problem = wanted->ramp.over_ns ? prepare_ramp(wanted, limit) : NULL;
	if (problem || !wanted->warmup_ns)
		return problem;
	limit->warmup_ns = wanted->warmup_ns;
	limit->cold_factor = wanted->cold_factor ? wanted->cold_factor : DEFAULT_COLD_FACTOR;
	return refine_ticks(limit, (uint64_t)RATE_STEPS * limit->cold_factor) ? NULL : too_extreme;
}

static const char *prepare_bucket(const struct penstock_limit *wanted, struct limit *limit)
{
	struct bucket_rate *rate = &limit->rate;
	if (wanted->capacity && wanted->count)
		limit->capacity = wanted->capacity;
	rate->capacity = (uint128)limit->capacity * rate->unit;
	rate->leaky = limit->algorithm == PENSTOCK_LEAKY_BUCKET;
	rate->max_wait_ns = rate->leaky && !wanted->max_wait_ns ? INT64_MAX : later(wanted->max_wait_ns, 0);
	rate->wide = limit_needs_wide_levels(limit);
	const uint128 cold_drain = rate->drain / limit->cold_factor;
	if (rate->capacity > cold_drain * (uint64_t)DRAIN_MAX_NS ||
	    highest_admitted_level(rate) > cold_drain * (uint64_t)(DRAIN_MAX_NS + PENSTOCK_PERIOD_MAX))
		return "the bucket would take over 100 years to drain";
	return NULL;
}

static void prepare_sliding_window(const struct penstock_limit *wanted, struct limit *limit)
{
	const uint32_t slots = limit_slots(wanted);
	const bool exact = wanted->count <= slots;
	limit->slots = exact ? 0 : slots;
	/* A span of one period can touch one more slot than it is wide. */
	limit->records_max = limit->ring_size = exact ? (uint32_t)greatest(wanted->count, 1) : slots + 1;
}

static enum variant variant_of(const struct limit *limit)
{
	const bool has_variant =
	        !limit->is_variable && limit->capacity && highest_admitted_level(&limit->rate) <= UINT64_MAX;
	return has_variant ? (enum variant)limit->algorithm : VARIANT_GENERIC;
}

const char *ps_limit_prepare(const struct penstock_limit *wanted, struct limit *limit)
{
	if (wanted->algorithm < PENSTOCK_TOKEN_BUCKET || wanted->algorithm > PENSTOCK_TOTAL)
		return "the algorithm must be a token bucket, leaky bucket, sliding window, fixed window or total";
	*limit = (struct limit){ .algorithm = wanted->algorithm, .cold_factor = 1, .ring_size = 1 };
	const char *problem = misplaced_setting(wanted, limit_is_bucket(limit));
	if (problem || (problem = setting_out_of_range(wanted)))
		return problem;
	if ((limit->unlimited = wanted->count == PENSTOCK_UNLIMITED))
		return NULL;

	limit->capacity = limit->count = wanted->count;
	if (limit->algorithm == PENSTOCK_TOTAL) {
		limit->period_ns = PENSTOCK_PERIOD_MAX;
		limit->rate.unit = 1;
		return NULL;
	}
	limit->period_ns = wanted->period_ns;
	limit->rate = reduced_rate(wanted->count, wanted->period_ns);
	limit->from_first_request = wanted->from_first_request;
	limit->calendar = wanted->calendar;
	if (!wanted->count)
		/* Fine enough to keep the level if a rate is set later. */
		limit->rate.unit = (uint64_t)wanted->period_ns;
	else if ((problem = prepare_variable_rate(wanted, limit)))
		return problem;
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW)
		prepare_sliding_window(wanted, limit);
	problem = limit_is_bucket(limit) ? prepare_bucket(wanted, limit) : NULL;
	limit->variant = variant_of(limit);
	return problem;
}

struct penstock_limit ps_limit_with_count(const struct penstock_limit *limit, uint64_t count)
{
	struct penstock_limit changed = *limit;
	changed.count = count;
	changed.capacity = 0;
	if (limit->capacity && limit->count && count != PENSTOCK_UNLIMITED)
		changed.capacity = greatest(
		        (uint64_t)wide_least((uint128)limit->capacity * count / limit->count, PENSTOCK_COUNT_MAX), 1);
	const struct penstock_ramp *ramp = &limit->ramp;
	if (count == PENSTOCK_UNLIMITED ||
	    (uint128)count * (uint64_t)ramp->from_period_ns <= (uint128)ramp->from_count * (uint64_t)limit->period_ns)
		changed.ramp = (struct penstock_ramp){ 0 };
	return changed;
}

const char *penstock_limit_problem(const struct penstock_limit *limit)
{
	struct limit prepared;
	return ps_limit_prepare(limit, &prepared);
}

const char *penstock_verdict_name(enum penstock_verdict verdict)
{
	static const char *const names[] = { "allow", "deny", "never", "unavailable" };
	return names[verdict];
}
