/* Shares concurrency limits across the fleet, as leases. For each key of a shared gate that is in use, the renewer
 * reports this node's permits and waiters to Redis (lua/permits.lua), and passes the permits that Redis grants on to
 * the gate. core/resilience/leases.h is the gate's side. */
#pragma once

#include "penstock/store.h"
#include "redis/fleet/health.h"
#include "redis/fleet/releases.h"

struct lease_renewer {
	struct link holders, spare_reports;
	size_t spare_count, reports_out;
	uv_async_t wakeup; /* a gate has a report due; sent from any thread */
	uv_timer_t timer;
	struct release_feed releases;
	struct store_counters counters;
	bool is_open;
};

/* Close it also after a failure. Returns: 0 or -errno. */
int ps_renewer_open(struct fleet *fleet, uv_loop_t *loop);

/* Does the work of a store's `lend` method. */
int ps_renewer_add_gate(struct fleet *fleet, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                        int64_t lease_ns);

/* Sends the reports that are due. Returns: whether any await a reply. */
bool ps_renewer_deliver(struct fleet *fleet);

/* Close it, run the loop to its end, and then free it. */
void ps_renewer_close(struct lease_renewer *renewer);
void ps_renewer_free(struct lease_renewer *renewer);
