/* The arithmetic of a waiting room: what a request must leave for those ahead, how long its wait is, and when to poll.
 *
 * A room admits nobody by itself. It makes each request leave enough of the rule's limit for the visitors ahead of it.
 * So the limit holds as usual, and nobody takes what an earlier visitor is waiting for. */
#pragma once

#include "penstock/limit.h"
#include "rules/room/line.h"

/* Visitors poll at intervals in this range, and more often as their turn nears. */
#define POLL_LEAST_NS (100 * PENSTOCK_MILLISECOND)
#define POLL_NEAR_NS PENSTOCK_SECOND        /* Retry-After cannot say less */
#define POLL_FIRST_NS (2 * PENSTOCK_SECOND) /* the most for a new ticket, so that a discarded one soon drops out */
#define POLL_MOST_NS (30 * PENSTOCK_SECOND)

/* The headroom for a request with `ahead` visitors before it, each taken to cost the same. At most the capacity. */
uint64_t ps_estimate_headroom(const struct penstock_limit *limit, uint64_t cost, struct line_position ahead);

/* Roughly how long the limit takes, from unix_ns on, to earn `amount`. At most PENSTOCK_PERIOD_MAX. */
int64_t ps_estimate_wait(const struct penstock_limit *limit, double amount, int64_t unix_ns);

/* When a visitor should poll again if its turn is at least wait_ns away. All but the last interval are whole
 * seconds. */
int64_t ps_poll_interval(int64_t wait_ns);

/* How long a visitor who was told to poll after poll_ns stays in line. */
static inline int64_t poll_timeout(int64_t poll_ns)
{
	return poll_ns + poll_ns / 10 + 2 * PENSTOCK_SECOND;
}
