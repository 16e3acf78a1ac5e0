/* How one event loop goes from one set of rules to the next. A generation is what the loop needs to decide under one
 * config and one engine, much as nginx has a generation of workers for each reload. New requests go to the current
 * generation, and so do those that are still undecided. An old one lasts until the requests that it admitted have
 * ended. */
#pragma once

#include "net/timer.h"
#include "node/config.h"
#include "node/log/decision_log.h"

struct generation {
	struct link link;
	struct config *config;
	struct penstock_caller *caller; /* NULL once the generation is closed */
	size_t users;                   /* whatever needs the config, besides the caller's jobs */
	struct decision_writer decisions;

	/* For resuming the caller's jobs that wait in a queue or for a permit. */
	struct timer_queue *timers; /* NULL if no job can wait */
	struct timer timer;
	uv_async_t wakeup;
};

struct generation_list;

/* For a loop that keeps more for each generation, in a struct whose first member is the struct generation. */
struct generation_hooks {
	size_t size;
	/* Returns: false if memory is short. `close` follows either way, and may come without `open`. */
	bool (*open)(struct generation_list *list, struct generation *generation);
	/* Called now and then for an old generation, to move long-lived users to the current one. */
	void (*hand_over)(struct generation *generation);
	void (*close)(struct generation *generation);
	/* At least one turn of the loop after `close`. */
	void (*free)(struct generation *generation);
};

struct generation_list {
	/* Set these first. All but `loop` may be NULL. Jobs can wait only with `timers`. */
	struct loop *loop;
	struct penstock_store *store;
	struct timer_queue *timers;
	const struct generation_hooks *hooks;

	struct generation *current, *next;
	struct link all;
	uv_timer_t sweeper;
};

void ps_generations_init(struct generation_list *list);

/* Makes `next`. Call ps_generations_switch() afterwards, also after a failure. Returns: 0 or -errno. */
int ps_generations_prepare(struct generation_list *list, struct config *config, struct penstock_engine *engine);
/* Makes `next` the current generation, or else drops it if there is one. */
void ps_generations_switch(struct generation_list *list, bool commits);

/* End their requests first. */
void ps_generations_close(struct generation_list *list);
/* After the loop has closed. */
void ps_generations_free(struct generation_list *list);
