/* Shares the process's file descriptors among clients, so that none can lock the others out.
 *
 * The system hands out the lowest free descriptor, so a new one's number tells how many are open. The more connections
 * a client holds, the more descriptors it must leave free. Nobody is turned away until they run short. */
#pragma once

#include <stdatomic.h>

#include "rules/value/quantity.h"

/* One connection. All of these may be called from any thread. */
struct descriptor_quota {
	atomic_uint *held; /* by its client, or NULL while it counts for nobody */
	int descriptor;
};

/* The address that a client is known by: IPv6 counts by /64. */
struct ip ps_client_prefix(struct penstock_text address);

/* Counts the seat for a client, or with NULL for none. Leave it whatever the result.
 * Returns: NULL, or why the connection must close. */
const char *ps_descriptor_quota_acquire(struct descriptor_quota *quota, const struct ip *client, uint64_t most);
void ps_descriptor_quota_release(struct descriptor_quota *quota);

static inline unsigned descriptor_quota_used(const struct descriptor_quota *quota)
{
	return quota->held ? atomic_load_explicit(quota->held, memory_order_relaxed) : 0;
}

/* Whether a client with that many seats may keep a new connection to an upstream. */
bool ps_descriptor_quota_allows_upstream(unsigned count, int descriptor);
