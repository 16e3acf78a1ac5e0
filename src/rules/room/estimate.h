/* When a visitor's turn comes. A room admits nobody by itself: it has each request leave, of the rule's limit, what
 * those ahead of it will need. So the limit holds as ever, and nobody takes what an earlier visitor is waiting for. */
#pragma once

#include "penstock/limit.h"
#include "rules/room/line.h"

/* Visitors come back this often, and sooner the nearer their turn is. */
#define POLL_LEAST_NS (100 * PENSTOCK_MILLISECOND)
#define POLL_NEAR_NS PENSTOCK_SECOND        /* as fine as Retry-After can say */
#define POLL_FIRST_NS (2 * PENSTOCK_SECOND) /* at most, with a new ticket: one that is thrown away soon shows */
#define POLL_MOST_NS (30 * PENSTOCK_SECOND)

/* The headroom for a request with `ahead` visitors before it, each taken to cost the same. At most the capacity. */
uint64_t ps_estimate_headroom(const struct penstock_limit *limit, uint64_t cost, struct line_position ahead);

/* Roughly how long the limit takes, from unix_ns on, to earn `amount`. At most PENSTOCK_PERIOD_MAX. */
int64_t ps_estimate_wait(const struct penstock_limit *limit, double amount, int64_t unix_ns);

/* When to come back if one's turn is no sooner than wait_ns: in whole seconds, but for the last time. */
int64_t ps_poll_interval(int64_t wait_ns);

/* How long a visitor who is to come back after poll_ns counts as waiting. */
static inline int64_t poll_timeout(int64_t poll_ns)
{
	return poll_ns + poll_ns / 10 + 2 * PENSTOCK_SECOND;
}
