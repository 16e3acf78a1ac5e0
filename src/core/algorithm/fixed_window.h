/* The fixed window. Invariant: the cost admitted in one window is at most the count. A clock that steps back stays in
 * the stored window, so nothing is granted twice. */
#pragma once

#include "core/algorithm/limit.h"

/* All zeros is a window that has ended. */
struct KEY_STATE fixed_window {
	int64_t ends_ns;
	uint64_t used;
};

/* When a window that is opened now ends. */
static inline int64_t fixed_window_end(const struct limit *limit, int64_t unix_ns)
{
	if (limit->calendar)
		return limit->calendar->window_end(limit->calendar, unix_ns);
	return unix_ns + limit->period_ns - (limit->from_first_request ? 0 : unix_ns % limit->period_ns);
}

/* `room` is the count that this request may use. It must be at least the cost. */
static inline struct penstock_decision fixed_window_check(const struct fixed_window *window, uint64_t room,
                                                          uint64_t cost, int64_t unix_ns)
{
	const uint64_t used = unix_ns < window->ends_ns ? window->used : 0;
	return used + cost > room ? decision_deny(excess(room, used), window->ends_ns - unix_ns)
	                          : decision_allow(room - used, 0);
}

static inline void fixed_window_charge(const struct limit *limit, struct fixed_window *window, uint64_t cost,
                                       int64_t unix_ns)
{
	if (unix_ns >= window->ends_ns)
		*window = (struct fixed_window){ .ends_ns = fixed_window_end(limit, unix_ns) };
	window->used = least(window->used + cost, PENSTOCK_COUNT_MAX);
}

static inline struct penstock_mark fixed_window_mark(const struct fixed_window *window)
{
	return (struct penstock_mark){ .ends_ns = window->ends_ns };
}
