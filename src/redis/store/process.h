/* What the stores of one process share. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "penstock/redis.h"
#include "redis/client/client.h"
#include "redis/fleet/lease_renewer.h"
#include "redis/fleet/membership.h"
#include "redis/fleet/restart_detector.h"
#include "redis/fleet/schemas.h"
#include "redis/store/backlog.h"
#include "redis/store/loop_thread.h"
#include "redis/store/section.h"
#include "util/clock.h"

/* Each store has its own, which only its thread writes. */
struct counters {
	struct chain chain;
	_Atomic uint64_t calls, decided, refused_locally, failed, answered_calls, call_duration_ns;
};

static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
	                      memory_order_relaxed);
}

/* A rule, for as long as any store is bound to it. */
struct node_rule {
	struct chain chain;
	const struct penstock_shared_rule *shared;
	size_t bindings;
	struct form form;
	uint64_t serial;
	int64_t lifetime_ns; /* of its keys, at most */
	/* With `share`: what this node has admitted, each cost times the number of nodes, against the whole limit. */
	struct keyed_limiter *part;
};

/* The latest message of one kind, so that it is not repeated. */
struct logged {
	char message[1024];
	int64_t at_ns;
};

struct penstock_redis {
	struct redis_section section;
	struct penstock_redis_options options;
	struct redis_script limits_script, crossing_script;
	struct key_secret local_secret; /* for keys in this process's tables */
	struct backlog backlog;
	struct memory_shares memory;
	struct fleet fleet;
	struct forms forms;
	struct watch watch;

	pthread_mutex_t lock; /* over the fields down to loop_lock */
	struct chain_list rules, counters;
	uint64_t rule_serials;
	struct penstock_redis_stats of_freed_stores;
	struct logged trouble, notice;
	int64_t troubled_ns;
	bool healthy;
	unsigned deciders;
	struct penstock_error *opening; /* while opening, faults go here in place of the log */

	/* The node's thread holds this except while it sleeps. Whoever holds it may use the loop and its store. */
	pthread_mutex_t loop_lock;
	uv_loop_t loop;
	uv_async_t waker;
	uv_timer_t ticker;
	struct redis_store *store;
	struct lender lender;
	unsigned ticks;
	struct node_thread thread;
	bool stopping;
};

/* This node's monotonic time, and its idea of Redis's. */
static inline struct moment node_now(const struct penstock_redis *node)
{
	const int64_t now_ns = system_monotonic_ns();
	return (struct moment){ now_ns,
		                now_ns + atomic_load_explicit(&node->fleet.clock_offset_ns, memory_order_relaxed) };
}

void ps_redis_trouble(struct penstock_redis *node, enum redis_trouble trouble, const char *message);

/* A heartbeat got through. deciders: from ps_client_deciders. */
void ps_redis_heard(struct penstock_redis *node, unsigned deciders);

void ps_redis_add_counters(struct penstock_redis *node, struct counters *counters);
void ps_redis_remove_counters(struct penstock_redis *node, struct counters *counters);

/* Returns: 0 or -errno. */
int ps_redis_hold_rule(struct penstock_redis *node, const struct penstock_shared_rule *shared, struct node_rule **rule);
void ps_redis_release_rule(struct penstock_redis *node, struct node_rule *rule);
