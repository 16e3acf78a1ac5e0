/* A thread with a loop of its own, which serves its share of the connections. Only the main thread calls these. */
#pragma once

#include "penstock/redis.h"
#include "server/service/service.h"
#include "server/shift.h"

/* The workers, and what they share. */
struct crew {
	struct worker *workers;
	size_t count;
	struct penstock_redis *redis; /* or NULL */
	struct office office;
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
	struct crew *crew;
	struct loop loop;
	uv_async_t bell;
	_Atomic enum worker_order order;
	pthread_t thread;
	struct alarm_clock alarms;
	struct roster roster;
	struct http_server front; /* the gateway's listener */
	struct service service;
	size_t undrained;
	bool is_draining;
	bool has_loop, has_bell, has_alarms, has_front, has_thread;
};

/* Start zeroed, and close also after a failure. These return: 0 or a libuv error. */
int worker_open(struct worker *worker, struct crew *crew, const struct server_settings *settings);
/* Takes over a listening socket, for a door or for the gateway. */
#define LISTENER_GATEWAY DOOR_KINDS
int worker_listen(struct worker *worker, enum door_kind listener, int socket);
/* Once it has a shift. */
int worker_start(struct worker *worker);

/* Holds every running worker between two events, so that the main thread may use what is theirs.
 * Returns: false if one does not come within seconds. Release them either way. */
bool crew_park(struct crew *crew);
void crew_release(struct crew *crew);
/* While parked: as roster_switch(), and the listeners follow. */
void worker_switch(struct worker *worker, bool goes_ahead);

void worker_give_order(struct worker *worker, enum worker_order order);
/* Stops the thread if it still runs, and drops the connections that are left. */
void worker_close(struct worker *worker);
