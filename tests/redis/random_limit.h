/* Seeded limits, from the ordinary to the most extreme that are valid. */
#ifndef PENSTOCK_TESTS_REDIS_RANDOM_LIMIT_H
#define PENSTOCK_TESTS_REDIS_RANDOM_LIMIT_H

#include "core/algorithm/limit.h"
#include "test.h"

static inline bool one_in(uint64_t *seed, uint64_t odds)
{
	return !random_below(seed, odds);
}

/* From 1 to `most`, as likely to have few bits as many. */
static inline uint64_t any_size(uint64_t *seed, uint64_t most)
{
	if (one_in(seed, 16))
		return most;
	return least(1 + (random_next(seed) >>
	                  (random_below(seed, 64 - (uint64_t)__builtin_clzll(most)) + (uint64_t)__builtin_clzll(most))),
	             most);
}

static inline int64_t any_period(uint64_t *seed, bool extreme)
{
	static const int64_t usual[] = { 250 * PENSTOCK_MILLISECOND,
		                         PENSTOCK_SECOND,
		                         3 * PENSTOCK_SECOND,
		                         PENSTOCK_MINUTE,
		                         PENSTOCK_HOUR,
		                         PENSTOCK_DAY,
		                         30 * PENSTOCK_DAY };
	if (!extreme)
		return usual[random_below(seed, sizeof usual / sizeof *usual)];
	return later((int64_t)any_size(seed, PENSTOCK_PERIOD_MAX),
	             PENSTOCK_MILLISECOND + (int64_t)random_below(seed, 999));
}

/* Days of 23 and 25 hours in turn. */
static inline int64_t uneven_day_end(const struct penstock_calendar *calendar, int64_t unix_ns)
{
	(void)calendar;
	const int64_t into_ns = unix_ns % (2 * PENSTOCK_DAY);
	return unix_ns - into_ns + (into_ns < 23 * PENSTOCK_HOUR ? 23 : 48) * PENSTOCK_HOUR;
}

static inline void add_bucket_settings(uint64_t *seed, bool extreme, struct penstock_limit *limit)
{
	if (one_in(seed, 2))
		limit->capacity = any_size(seed, extreme ? PENSTOCK_COUNT_MAX : 50);
	if (one_in(seed, 2))
		limit->max_wait_ns = one_in(seed, 5) ? PENSTOCK_NO_WAIT : any_period(seed, extreme);
	if (one_in(seed, 3)) {
		limit->warmup_ns = one_in(seed, 2) ? any_period(seed, extreme) : limit->period_ns;
		limit->cold_factor = one_in(seed, 2) ? (uint32_t)any_size(seed, 1000) : 0;
	}
}

static inline struct penstock_limit any_limit(uint64_t *seed, enum penstock_algorithm algorithm, int64_t now_ns)
{
	static const struct penstock_calendar uneven_days = { uneven_day_end };
	for (;;) {
		const bool extreme = one_in(seed, 2);
		struct penstock_limit limit = {
			.algorithm = algorithm,
			.count = one_in(seed, 30) ? 0 : any_size(seed, extreme ? PENSTOCK_COUNT_MAX : 2000),
			.period_ns = any_period(seed, extreme),
		};
		if (algorithm == PENSTOCK_TOTAL)
			return limit;
		if (algorithm == PENSTOCK_SLIDING_WINDOW)
			limit.slots = one_in(seed, 2) ? (uint32_t)any_size(seed, PENSTOCK_SLOTS_MAX) : 0;
		else if (algorithm != PENSTOCK_FIXED_WINDOW)
			add_bucket_settings(seed, extreme, &limit);
		else if (!(limit.from_first_request = one_in(seed, 3)) && one_in(seed, 3))
			limit.calendar = &uneven_days;
		if (one_in(seed, 4)) {
			const int64_t over_ns = one_in(seed, 2) ? any_period(seed, extreme) : limit.period_ns;
			limit.ramp = (struct penstock_ramp){ random_below(seed, limit.count / 2 + 1), limit.period_ns,
				                             now_ns - over_ns +
				                                     (int64_t)random_below(seed, 2 * (uint64_t)over_ns),
				                             over_ns };
		}
		if (!penstock_limit_problem(&limit))
			return limit;
	}
}

#endif
