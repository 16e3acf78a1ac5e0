/* Permits as leases. On the node's thread, the lender reports each busy key of each shared gate to Redis, and hands
 * out the permits that Redis grants. All of it is under the node's loop_lock. */
#pragma once

#include "penstock/store.h"
#include "redis/fleet/releases.h"

struct penstock_redis;

struct lender {
	struct redis_script script;
	struct chain_list loans, spare_reports;
	uv_async_t bell;
	uv_timer_t timer;
	size_t reports_out;
	struct releases releases;
	bool is_open;
};

/* Close it also after a failure. Returns: 0 or -errno. */
int ps_lender_open(struct penstock_redis *node);

/* The stores' `lend` method. It takes the loop's lock. */
int ps_lender_lend(struct penstock_redis *node, const struct penstock_shared_rule *rule, struct penstock_gate *gate,
                   int64_t lease_ns);

/* Send the reports that are due. Returns: whether any await an answer. */
bool ps_lender_deliver(struct penstock_redis *node);

/* Before the loop runs to its end, and after. */
void ps_lender_close(struct lender *lender);
void ps_lender_free(struct lender *lender);
