/* Shares the process's file descriptors among clients, so that none can lock the others out.
 *
 * The system hands out the lowest free descriptor, so a new one's number tells how many are open. The more connections
 * a client holds, the more descriptors it must leave free. Nobody is turned away until they run short. */
#pragma once

#include <stdatomic.h>

#include "rules/value/ip.h"

/* One connection's share. All of these functions may be called from any thread. */
struct descriptor_quota {
	atomic_uint *held; /* its client's count of connections, or NULL while it is not counted */
	int descriptor;
};

/* The address that a client is known by: IPv6 counts by /64. */
struct ip ps_client_prefix(struct penstock_text address);

/* Counts the connection for a client, or with NULL only checks that descriptors are left. Release it whatever the
 * result. Returns: NULL, or why the connection must close. */
const char *ps_descriptor_quota_acquire(struct descriptor_quota *quota, const struct ip *client, uint64_t most);
void ps_descriptor_quota_release(struct descriptor_quota *quota);

/* Returns: how many connections its client has. */
static inline unsigned descriptor_quota_used(const struct descriptor_quota *quota)
{
	return quota->held ? atomic_load_explicit(quota->held, memory_order_relaxed) : 0;
}

/* Whether a client with `count` connections may use this new descriptor to reach an upstream. */
bool ps_descriptor_quota_allows_upstream(unsigned count, int descriptor);
