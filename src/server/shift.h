/* How one loop goes from one set of rules to the next. A shift is what the loop needs to serve under one edition and
 * one engine. New requests go to the current shift, and so do those that are undecided and open streams. An old one
 * lasts until the other requests that it admitted have ended. */
#pragma once

#include "server/dispatcher.h"
#include "server/edition.h"
#include "server/service/desk.h"

struct shift {
	struct link link;
	struct edition *edition;
	struct penstock_caller *caller; /* NULL once the shift is closed */
	size_t users;                   /* whatever needs the edition, besides the caller's jobs */
	struct dispatcher dispatcher;
	bool has_gateway;
	struct gateway gateway;
	struct tenure tenure;
};

struct roster {
	/* Set these first. `store`, `alarms` and `front` may be NULL; a shift has a gateway only with `front`, and its
	 * jobs can wait only with `alarms`. */
	struct loop *loop;
	struct penstock_store *store;
	struct alarm_clock *alarms;
	struct http_server *front;
	bool has_api;

	struct shift *current, *next;
	struct link shifts;
	uv_timer_t sweeper;
};

void roster_init(struct roster *roster);

/* Makes `next`. Returns: 0 or a libuv error; call roster_switch() either way. */
int roster_prepare(struct roster *roster, struct edition *edition, struct penstock_engine *engine);
/* Puts `next` in the place of `current`, or else drops it. */
void roster_switch(struct roster *roster, bool goes_ahead);

/* Close the servers that use it first. */
void roster_close(struct roster *roster);
/* After the loop has closed. */
void roster_free(struct roster *roster);
