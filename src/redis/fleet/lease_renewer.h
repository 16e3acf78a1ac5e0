/* Shares concurrency limits across the fleet, as leases. For each key of a shared gate that is in use, the renewer
 * reports this node's permits and waiters to Redis (lua/permits.lua), and passes the permits that Redis grants on to
 * the gate. core/resilience/leases.h is the gate's side. */
#pragma once

#include "penstock/store.h"
#include "redis/client/periodic_call.h"
#include "redis/fleet/health.h"
#include "redis/format/keys.h"

#define RELEASES_PER_MESSAGE 256

struct fleet;

/* As it is laid out in a message. */
struct permit_release {
	unsigned char rule[8], holder[8]; /* the first bytes of the rule's digest, and of the holder's id */
	unsigned char key[KEY_BYTES];
};

/* Tells the nodes that wait for a shared permit that one has been released (lua/releases.lua). They all poll one list,
 * so Redis's load does not grow with the number of waiters. A message may be lost, since waiters also retry by
 * themselves now and then. */
struct release_feed {
	struct periodic_call exchange;
	struct permit_release unsent[RELEASES_PER_MESSAGE];
	size_t unsent_count;
	bool is_listening; /* the call in flight asks for the other nodes' messages */
	int64_t read_up_to, read_ns;
};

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
