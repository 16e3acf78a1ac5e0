/* Whether Redis works, the log messages that say so, and the counters behind penstock_redis_stats(). Any thread may
 * call these functions. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "penstock/redis.h"
#include "redis/client/client.h"
#include "rules/stats/counters.h"

/* One set for each store. Only one thread at a time writes a set, so adding needs no atomic instruction. */
struct store_counters {
	struct link link;
	_Atomic uint64_t calls, decided, refused_locally, failed, answered_calls, call_duration_ns;
};

/* The latest message of one kind, kept so that it is not repeated. */
struct logged_message {
	char text[1024];
	int64_t at_ns;
};

struct health {
	struct penstock_redis_options options;
	int64_t recovery_ns; /* how long no problem may be reported before Redis counts as healthy again */
	/* Set during penstock_redis_open(): the first fault goes here, not to the log. */
	struct penstock_error *opening;

	pthread_mutex_t lock; /* over the fields below */
	struct logged_message problem, notice;
	int64_t problem_ns; /* of the latest outage or fault */
	bool healthy;
	unsigned deciders;
	struct link counters;
	struct penstock_redis_stats of_freed_stores;
};

void ps_health_report(struct health *health, enum redis_severity severity, const char *message);

/* Logs something that happens seldom, and that must not be left out. */
__attribute__((format(printf, 2, 3))) void ps_health_log(struct health *health, const char *format, ...);

/* A heartbeat was answered. `deciders` is from ps_client_deciders(). */
void ps_health_note_heartbeat(struct health *health, unsigned deciders);

void ps_health_add_counters(struct health *health, struct store_counters *counters);
/* Their counts stay in the totals. */
void ps_health_remove_counters(struct health *health, struct store_counters *counters);

/* Returns: the fields up to `call_duration_ns`, but for `nodes`, `owed` and `dropped`. */
struct penstock_redis_stats ps_health_stats(struct health *health);
