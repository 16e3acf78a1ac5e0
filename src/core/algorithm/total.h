/* The total, which never refills. Invariant: the cost admitted and not refunded is at most the count plus the top-ups.
 *
 * A charge is open while it may yet be refunded. A request that would fit but for the open charges is denied, and one
 * that would not is told `never`. The holder of an open charge may die, so all of them lapse when the last is due. */
#pragma once

#include "core/algorithm/limit.h"

/* When an open charge will be settled is not known, so a request that waits for one asks again this soon. */
#define TOTAL_RETRY_NS PENSTOCK_SECOND

/* All zeros is a total of which nothing is used. */
struct KEY_STATE total {
	uint64_t used;
	uint64_t added; /* by top-ups */
	uint64_t open;  /* the part of `used` that may yet be refunded, until open_until_ns */
	int64_t open_until_ns;
	int64_t since_ns; /* when it was last unused. Charges from before then have been forgiven by a reset */
};

static inline uint64_t total_open_at(const struct total *total, int64_t now_ns)
{
	return now_ns < total->open_until_ns ? total->open : 0;
}

static inline struct penstock_decision total_check(const struct limit *limit, const struct total *total,
                                                   const struct limit_request *request)
{
	const int64_t now_ns = request->now.monotonic_ns;
	const uint64_t room = excess(least(limit->capacity + total->added, PENSTOCK_COUNT_MAX), request->headroom);
	const uint64_t remaining = excess(room, total->used);
	if (request->cost <= remaining)
		return decision_allow(remaining, 0);
	if (request->cost > excess(room, excess(total->used, total_open_at(total, now_ns))))
		return decision_never(remaining);
	return decision_deny(remaining, earlier(total->open_until_ns - now_ns, TOTAL_RETRY_NS));
}

static inline bool total_is_unused(const struct total *total)
{
	return !total->used && !total->added;
}

static inline void total_add(struct total *total, uint64_t used, uint64_t added, int64_t now_ns)
{
	if (total_is_unused(total))
		total->since_ns = now_ns;
	total->used = least(total->used + used, PENSTOCK_COUNT_MAX);
	total->added = least(total->added + added, PENSTOCK_COUNT_MAX);
}

static inline struct penstock_mark total_mark(const struct total *total, int64_t now_ns)
{
	return (struct penstock_mark){ .charged_ns = later(now_ns, total->since_ns) };
}

/* Leaves the charge that was just made open for open_ns. Its mark gets when it lapses as ends_ns, and its cost as
 * due_ns. */
static inline void total_open(struct total *total, uint64_t cost, int64_t open_ns, int64_t now_ns,
                              struct penstock_mark *mark)
{
	total->open = least(total_open_at(total, now_ns) + cost, PENSTOCK_COUNT_MAX);
	total->open_until_ns = later(total->open_until_ns, now_ns + open_ns);
	mark->ends_ns = now_ns + open_ns;
	mark->due_ns = (int64_t)cost;
}

/* Refunds `amount`, which may be 0, and closes the marked charge. One that has lapsed may have left `open` already, and
 * closing it would then close another's. */
static inline void total_settle(struct total *total, const struct penstock_mark *mark, uint64_t amount, int64_t now_ns)
{
	if (mark && mark->charged_ns && mark->charged_ns < total->since_ns)
		return;
	total->used = excess(total->used, amount);
	if (mark && now_ns < mark->ends_ns)
		total->open = excess(total->open, (uint64_t)mark->due_ns);
}
