/* struct penstock_redis: what all the stores of one process share. open.c makes and frees it. */
#pragma once

#include "redis/fleet/fleet.h"
#include "redis/store/backlog.h"
#include "redis/store/bound_rules.h"

struct yaml_node;

struct loop_thread {
	pthread_t id;
	int epoll_fd; /* the thread sleeps on this; it holds the loop's descriptor, which is muted during a pause */
	uint64_t wakes_ms; /* on the loop's clock: when the thread wakes at the latest */
	bool is_paused;
};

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
	struct loss_reporter *reporter; /* until ps_redis_resume passes it on */
	unsigned ticks;
	struct loop_thread thread;
	bool stopping;
};

/* Returns: true, and then settings->tls must be released; or false with *error set. */
bool ps_section_read(const struct yaml_node *section, struct redis_settings *settings, struct key_space *keys,
                     struct penstock_error *error);
