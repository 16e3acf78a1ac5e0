/* Picks the decision to report when several limits apply to one request. */
#pragma once

#include "penstock/limit.h"

/* `never` comes first, then the denial with the longest retry, then `unavailable`, then the least remaining. A tie is
 * false. */
static inline bool decision_takes_precedence(const struct penstock_decision *decision,
                                             const struct penstock_decision *other)
{
	static const int ranks[] = { [PENSTOCK_UNAVAILABLE] = 1, [PENSTOCK_DENY] = 2, [PENSTOCK_NEVER] = 3 };
	if (decision->verdict != other->verdict)
		return ranks[decision->verdict] > ranks[other->verdict];
	if (decision->verdict == PENSTOCK_ALLOW)
		return decision->remaining < other->remaining;
	return decision->retry_after_ns > other->retry_after_ns;
}
