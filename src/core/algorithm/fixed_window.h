/* The fixed window. Invariant: the cost admitted in one window is at most the count, plus its top-ups. A clock that
 * steps back stays in the stored window, so nothing is granted twice. */
#pragma once

#include "core/algorithm/limit.h"

/* All zeros is a window that has ended. */
struct KEY_STATE fixed_window {
	int64_t ends_ns;
	/* What is used, less the top-ups, which may make it negative. Once there has been one, TOPPED_UP is added. */
	uint64_t used;
};

#define TOPPED_UP (UINT64_C(1) << 63)

/* The most by which top-ups can exceed the use. What is left then still fits in one of Lua's doubles. */
#define CREDIT_MAX (INT64_C(1) << 52)

static inline int64_t fixed_window_net_use(const struct fixed_window *window)
{
	return (int64_t)(window->used << 1) >> 1;
}

static inline bool fixed_window_is_topped_up(const struct fixed_window *window)
{
	return window->used > PENSTOCK_COUNT_MAX;
}

/* Lowers the net use by `amount`, but not below `lowest`. */
static inline void fixed_window_lower(struct fixed_window *window, uint64_t amount, int64_t lowest)
{
	window->used -= least(amount, (uint64_t)later(fixed_window_net_use(window) - lowest, 0));
}

/* A window that has been topped up is stored as two numbers, of which at least one is 0. */

static inline uint64_t fixed_window_debit(const struct fixed_window *window)
{
	return (uint64_t)later(fixed_window_net_use(window), 0);
}

static inline uint64_t fixed_window_credit(const struct fixed_window *window)
{
	return (uint64_t)later(-fixed_window_net_use(window), 0);
}

static inline struct fixed_window topped_up_window(int64_t ends_ns, uint64_t debit, uint64_t credit)
{
	return (struct fixed_window){ ends_ns, TOPPED_UP + debit - credit };
}

/* When a window that is opened now ends. */
static inline int64_t fixed_window_end(const struct limit *limit, int64_t unix_ns)
{
	if (limit->calendar)
		return limit->calendar->window_end(limit->calendar, unix_ns);
	return unix_ns + limit->period_ns - (limit->from_first_request ? 0 : unix_ns % limit->period_ns);
}

/* `room` is the count that this request may use. It must be at least the cost, unless a top-up makes up for that. */
static inline struct penstock_decision fixed_window_check(const struct fixed_window *window, uint64_t room,
                                                          uint64_t cost, int64_t unix_ns)
{
	const int64_t left = (int64_t)room - (unix_ns < window->ends_ns ? fixed_window_net_use(window) : 0);
	return (int64_t)cost > left ? decision_deny((uint64_t)later(left, 0), window->ends_ns - unix_ns)
	                            : decision_allow((uint64_t)left, 0);
}

/* Whether top-ups let a cost pass that is above the count. */
static inline bool fixed_window_is_topped_up_for(const struct limit *limit, const struct fixed_window *window,
                                                 const struct limit_request *request)
{
	return UNLIKELY(fixed_window_is_topped_up(window)) && limit->capacity && request->cost <= PENSTOCK_COUNT_MAX &&
	       fixed_window_check(window, excess(limit->capacity, request->headroom), request->cost,
	                          request->now.unix_ns)
	                       .verdict == PENSTOCK_ALLOW;
}

static inline void fixed_window_charge(const struct limit *limit, struct fixed_window *window, uint64_t cost,
                                       int64_t unix_ns)
{
	if (unix_ns >= window->ends_ns)
		*window = (struct fixed_window){ .ends_ns = fixed_window_end(limit, unix_ns) };
	window->used += least(cost, PENSTOCK_COUNT_MAX - (uint64_t)fixed_window_net_use(window));
}

static inline struct penstock_mark fixed_window_mark(const struct fixed_window *window)
{
	return (struct penstock_mark){ .ends_ns = window->ends_ns };
}
