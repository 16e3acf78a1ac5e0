/* A worker is a thread with an event loop of its own, which serves its share of the connections. Only the main thread
 * calls these functions. */
#pragma once

#include "node/node.h"
#include "server/service/service.h"
#include "server/settings.h"

enum worker_order {
	ORDER_SERVE,
	ORDER_DRAIN, /* stop once the requests in progress are answered */
	ORDER_STOP,
};

struct worker {
	struct worker_pool *pool;
	struct loop loop;
	uv_async_t wakeup; /* for a new order, or to pause */
	_Atomic enum worker_order order;
	pthread_t thread;
	struct timer_queue timers;
	struct generation_list generations;
	struct http_server gateway_server;
	struct service service;
	size_t undrained; /* of the gateway and the service */
	bool is_draining;
	bool has_loop, has_gateway, has_thread;
};

/* For a kind of listener that workers serve. */
static inline struct net_server *worker_server(struct worker *worker, unsigned kind)
{
	return (void *)((char *)worker + listener_types[kind].server_offset);
}

struct worker_pool {
	struct worker *workers;
	size_t count;
	atomic_size_t running;
	uv_async_t all_stopped; /* on the main thread's loop */
	bool is_paused;         /* every running worker is, so the main thread may use what is theirs */

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t changed;
	bool must_pause;
	size_t paused;
};

#define WORKER_POOL_INITIALIZER                                                                                        \
	{                                                                                                              \
		.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                                 \
	}

/* Sets the workers up, but starts no thread. `redis` may be NULL. `calls` must be open.
 * Close the pool also after a failure. Returns: 0 or a libuv error. */
int worker_pool_open(struct worker_pool *pool, size_t count, const struct server_settings *settings,
                     struct penstock_redis *redis, struct call_shared *calls);
/* Once they have a generation and their sockets. Returns: 0 or -errno. */
int worker_pool_start(struct worker_pool *pool);

/* The `prepare` and `commit` of struct node_host. The first pauses every worker between two events, and gives
 * -ETIMEDOUT if one does not pause within seconds. The second lets them go on. */
int worker_pool_prepare(struct worker_pool *pool, struct config *config, struct penstock_engine *engine);
void worker_pool_commit(struct worker_pool *pool, bool commits);

void worker_pool_drain(struct worker_pool *pool);
/* Stops the threads that still run, and drops the connections that are left. */
void worker_pool_close(struct worker_pool *pool);
