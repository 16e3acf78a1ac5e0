/* What a process keeps for each shared rule while any of its stores is bound to it, above all the fallback limiter that
 * decides during an outage. Any thread may call these functions. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "redis/fleet/fleet.h"

struct bound_rule {
	struct link link;
	const struct penstock_shared_rule *shared;
	size_t bindings;
	struct key_schema schema;
	uint64_t serial;                  /* tells the versions of a rule apart: a reload gives a higher one */
	int64_t lifetime_ns;              /* of its keys, at most */
	atomic_bool is_known_to_be_short; /* of memory for copies, which has been logged */
	/* With `on_store_failure: share`: what this node has admitted. See fallback.c. */
	struct keyed_limiter *fallback;
};

struct bound_rules {
	struct fleet *fleet;
	pthread_mutex_t lock;
	struct link list; /* oldest first */
	uint64_t serials;
};

/* Returns: 0 or -errno. */
int ps_bound_rule_acquire(struct bound_rules *rules, const struct penstock_shared_rule *shared,
                          struct bound_rule **rule);
void ps_bound_rule_release(struct bound_rules *rules, struct bound_rule *rule);
