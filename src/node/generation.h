/* How one loop goes from one set of rules to the next. A shift is what the loop needs to serve under one edition and
 * one engine. New requests go to the current shift, and so do those that are undecided and open streams. An old one
 * lasts until the other requests that it admitted have ended. */
#pragma once

#include "node/config.h"
#include "node/dispatcher.h"
#include "server/service/common/context.h"

struct generation {
	struct link link;
	struct config *config;
	struct penstock_caller *caller; /* NULL once the shift is closed */
	size_t users;                   /* whatever needs the edition, besides the caller's jobs */
	struct dispatcher dispatcher;
	bool has_gateway;
	struct gateway gateway;
	struct service_context service;
};

struct generation_list {
	/* Set these first. `store`, `alarms` and `front` may be NULL; a shift has a gateway only with `front`, and its
	 * jobs can wait only with `alarms`. */
	struct loop *loop;
	struct penstock_store *store;
	struct timer_queue *timers;
	struct http_server *front;
	bool has_api;

	struct generation *current, *next;
	struct link generations;
	uv_timer_t sweeper;
};

void generation_list_init(struct generation_list *generations);

/* Makes `next`. Returns: 0 or a libuv error; call generation_list_switch() either way. */
int generation_list_prepare(struct generation_list *generations, struct config *config, struct penstock_engine *engine);
/* Puts `next` in the place of `current`, or else drops it. */
void generation_list_switch(struct generation_list *generations, bool goes_ahead);

/* Close the servers that use it first. */
void generation_list_close(struct generation_list *generations);
/* After the loop has closed. */
void generation_list_free(struct generation_list *generations);
