/* The sliding window. Invariant: the cost admitted in any span (t - period, t] is at most the count, because each
 * charge stays on record until a whole period after the latest admission that shares its record. */
#pragma once

#include <assert.h>

#include "core/algorithm/large_ring.h"

struct KEY_STATE window_record {
	int64_t latest_ns;
	uint64_t amount;
};

/* Followed in memory by a ring of limit->ring_size records. All zeros is an empty window. */
struct KEY_STATE sliding_window {
	int64_t at_ns;  /* the key's own time, which never runs backwards */
	uint64_t total; /* of all the records, expired ones too */
	uint32_t length;
	uint16_t oldest;
	uint16_t large_size; /* unless 0, a struct large_ring follows instead, with this many records */
};

struct KEY_STATE large_ring {
	struct window_record *records;
};

static inline struct large_ring *large_ring_of(const struct sliding_window *window)
{
	return (struct large_ring *)(window + 1);
}

static inline uint32_t sliding_ring_size(const struct limit *limit, const struct sliding_window *window)
{
	return UNLIKELY(window->large_size) ? window->large_size : limit->ring_size;
}

static inline size_t sliding_window_bytes(const struct limit *limit)
{
	return sizeof(struct sliding_window) + limit->ring_size * sizeof(struct window_record);
}

/* age: 0 for the oldest record. */
static inline struct window_record *sliding_record(const struct limit *limit, const struct sliding_window *window,
                                                   uint32_t age)
{
	const uint32_t size = sliding_ring_size(limit, window), index = window->oldest + age;
	assert(age < size && window->oldest < size);
	struct window_record *ring =
	        UNLIKELY(window->large_size) ? large_ring_of(window)->records : (struct window_record *)(window + 1);
	return ring + (index < size ? index : index - size);
}

static inline void sliding_remove_record(const struct limit *limit, struct sliding_window *window, uint32_t age)
{
	for (window->length--; age < window->length; age++)
		*sliding_record(limit, window, age) = *sliding_record(limit, window, age + 1);
}

/* After a reset, the oldest record is an empty one that catches the refunds of earlier charges. It is an extra. */
static inline uint32_t sliding_records_max(const struct limit *limit, const struct sliding_window *window)
{
	return limit->records_max + (window->length && !sliding_record(limit, window, 0)->amount);
}

/* Whether one more record can be added. The others may move. */
static inline bool sliding_has_room(const struct limit *limit, struct sliding_window *window)
{
	return window->length < sliding_records_max(limit, window) &&
	       (LIKELY(window->length < sliding_ring_size(limit, window)) || ps_ring_make_room(limit, window));
}

/* `room` is the count that this request may use. It must be at least the cost. */
static inline struct penstock_decision sliding_window_check(const struct limit *limit,
                                                            const struct sliding_window *window, uint64_t room,
                                                            uint64_t cost, int64_t now_ns)
{
	const int64_t expired_ns = later(now_ns, window->at_ns) - limit->period_ns;
	uint64_t used = window->total;
	uint32_t age = 0;
	for (; age < window->length && sliding_record(limit, window, age)->latest_ns <= expired_ns; age++)
		used -= sliding_record(limit, window, age)->amount;

	struct penstock_decision decision = decision_allow(excess(room, used), 0);
	for (; used + cost > room; age++) {
		const struct window_record *record = sliding_record(limit, window, age);
		used -= record->amount;
		decision.verdict = PENSTOCK_DENY;
		decision.retry_after_ns = record->latest_ns + limit->period_ns - now_ns;
	}
	return decision;
}

/* Slots are period / slots wide from the clock's zero, which need not be a whole number of nanoseconds. Use that
 * is dated back may be up to a period before that zero. */
static inline bool sliding_share_a_slot(const struct limit *limit, int64_t first_ns, int64_t second_ns)
{
	if (!limit->slots)
		return first_ns == second_ns;
	const uint64_t period_ns = (uint64_t)limit->period_ns;
	const uint64_t into_slot = remainder_of((uint128)((uint64_t)first_ns + period_ns) * limit->slots, period_ns);
	return (uint128)(uint64_t)(second_ns - first_ns) * limit->slots < period_ns - into_slot;
}

/* Whether a charge at then_ns, which is no earlier than the record, belongs in it. */
static inline bool sliding_record_takes(const struct limit *limit, const struct window_record *record, int64_t then_ns)
{
	return LIKELY(record->amount) ? sliding_share_a_slot(limit, record->latest_ns, then_ns)
	                              : record->latest_ns == then_ns;
}

static inline void sliding_window_advance(const struct limit *limit, struct sliding_window *window, int64_t now_ns)
{
	window->at_ns = later(window->at_ns, now_ns);
	while (window->length && sliding_record(limit, window, 0)->latest_ns <= window->at_ns - limit->period_ns) {
		window->total -= sliding_record(limit, window, 0)->amount;
		window->oldest =
		        window->oldest + 1U < sliding_ring_size(limit, window) ? (uint16_t)(window->oldest + 1) : 0;
		window->length--;
	}
}

static inline void sliding_window_charge(const struct limit *limit, struct sliding_window *window, uint64_t cost,
                                         int64_t now_ns)
{
	sliding_window_advance(limit, window, now_ns);
	cost = least(cost, PENSTOCK_COUNT_MAX - window->total);
	struct window_record *newest = window->length ? sliding_record(limit, window, window->length - 1) : NULL;
	/* The ring can be full only after a change of limit or an overdraft. Adding to the newest record then makes its
	 * charges expire later, which errs towards refusing. */
	if (!newest || (!sliding_record_takes(limit, newest, window->at_ns) && sliding_has_room(limit, window))) {
		newest = sliding_record(limit, window, window->length++);
		newest->amount = 0;
	}
	newest->latest_ns = window->at_ns;
	newest->amount += cost;
	window->total += cost;
}

static inline int64_t sliding_window_empty_at(const struct limit *limit, const struct sliding_window *window)
{
	if (!window->length)
		return window->at_ns;
	return sliding_record(limit, window, window->length - 1)->latest_ns + limit->period_ns;
}

static inline struct penstock_mark sliding_window_mark(const struct sliding_window *window)
{
	return (struct penstock_mark){ .charged_ns = window->at_ns };
}
