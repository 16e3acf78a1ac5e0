/* One thread, one clock and one queue of events, under every node and server. The libraries are linked as they are:
 * loop.c stands in for libuv, system.c for threads, entropy and the wall clock, and network.c for sockets. */
#pragma once

#include "penstock/limit.h"
#include "util/list.h"

#define US INT64_C(1000)
#define MS PENSTOCK_MILLISECOND
#define SECOND PENSTOCK_SECOND

/* Many things happen in one nanosecond; `order` tells them apart. */
struct instant {
	int64_t ns;
	uint64_t order;
};

#define NEVER_NS (INT64_C(1) << 54)
#define NEVER ((struct instant){ NEVER_NS, UINT64_MAX })

static inline bool is_before(struct instant first, struct instant second)
{
	return first.ns != second.ns ? first.ns < second.ns : first.order < second.order;
}

/* It runs at the true speed, and may be set back once. */
struct wall_clock {
	int64_t start_ns;
	int64_t step_at_ns, step_back_ns;
};

static inline int64_t wall_time(const struct wall_clock *clock, int64_t ns)
{
	return clock->start_ns + ns - (ns >= clock->step_at_ns ? clock->step_back_ns : 0);
}

/* The machine that a piece of code runs on. */
struct host {
	unsigned node;
	int64_t booted_ns; /* the zero of its monotonic clock */
	const struct wall_clock *wall;
	bool is_dead; /* its process has crashed, and runs on only to free its memory */
};

struct event {
	struct link link;
	int64_t at_ns;
	struct host *host;
	void (*fire)(void *context);
	void *context;
	bool is_set;
};

struct world {
	int64_t now_ns;    /* whole microseconds, as on Redis's clock */
	struct host *host; /* whose code is running; NULL for a server's */
	uint64_t random, order;
	struct link events;
	size_t events_now;
};

extern struct world world;

void world_begin(uint64_t seed);
void world_end(void);

/* Zeroed memory that never runs out, and lasts until world_end. */
void *world_memory(size_t size);

struct instant world_instant(void);
int64_t world_random(int64_t least, int64_t most);
bool world_chance(int64_t percent);

/* The event runs on the present host. Setting it again moves it. */
void event_set(struct event *event, int64_t at_ns, void (*fire)(void *context), void *context);
void event_clear(struct event *event);
void world_later(int64_t at_ns, void (*fire)(void *context), void *context);

void world_step(void);
void world_run_until(int64_t ns);

/* The clocks of the host in its context, for an engine. */
struct penstock_clock host_clock(struct host *host);
