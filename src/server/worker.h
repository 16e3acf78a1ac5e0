/* A thread with a loop of its own, which serves its share of the connections. Only the main thread calls these. */
#pragma once

#include "node/generation.h"
#include "penstock/redis.h"
#include "server/service/service.h"

/* The workers, and what they share. */
struct worker_pool {
	struct worker *workers;
	size_t count;
	struct penstock_redis *redis; /* or NULL */
	struct call_shared shared;
	atomic_size_t running;
	uv_async_t all_stopped; /* on the main thread's loop */

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t changed;
	bool must_park;
	size_t parked;
};

enum worker_order {
	ORDER_SERVE,
	ORDER_DRAIN, /* stop once the requests in progress are answered */
	ORDER_STOP,
};

struct worker {
	struct worker_pool *pool;
	struct loop loop;
	uv_async_t wakeup;
	_Atomic enum worker_order order;
	pthread_t thread;
	struct timer_queue timers;
	struct generation_list generations;
	struct http_server front; /* the gateway's listener */
	struct service service;
	size_t undrained;
	bool is_draining;
	bool has_loop, has_wakeup, has_timers, has_front, has_thread;
};

/* Start zeroed, and close also after a failure. These return: 0 or a libuv error. */
int worker_open(struct worker *worker, struct worker_pool *pool, const struct server_settings *settings);
/* Takes over a listening socket, for a door or for the gateway. */
#define LISTENER_GATEWAY ENDPOINT_KINDS
int worker_listen(struct worker *worker, enum endpoint_kind listener, int socket);
/* Once it has a shift. */
int worker_start(struct worker *worker);

/* Holds every running worker between two events, so that the main thread may use what is theirs.
 * Returns: false if one does not come within seconds. Release them either way. */
bool worker_pool_park(struct worker_pool *pool);
void worker_pool_release(struct worker_pool *pool);
/* While parked: as generation_list_switch(), and the listeners follow. */
void worker_switch(struct worker *worker, bool goes_ahead);

void worker_give_order(struct worker *worker, enum worker_order order);
/* Stops the thread if it still runs, and drops the connections that are left. */
void worker_close(struct worker *worker);
