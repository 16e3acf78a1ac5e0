/* struct penstock_redis: what all the stores of one process share. open.c makes and frees it. */
#pragma once

#include "redis/fleet/fleet.h"
#include "redis/store/backlog.h"
#include "redis/store/bound_rules.h"
#include "redis/store/loop_thread.h"

struct penstock_redis {
	struct redis_settings settings;
	struct key_secret local_secret; /* for keys in this process's own tables */
	struct fleet fleet;
	struct backlog backlog;
	struct bound_rules rules;

	/* The background thread holds this except while it sleeps. Whoever holds it may use the fields below. */
	pthread_mutex_t loop_lock;
	uv_loop_t loop;
	uv_async_t waker;
	uv_timer_t ticker;
	struct redis_store *store; /* serves the blocking stores, and delivers the backlog when no other store does */
	unsigned ticks;
	struct loop_thread thread;
	bool stopping;
};
