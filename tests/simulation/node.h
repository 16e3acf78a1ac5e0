/* A program that uses the libraries as the gateway does: one engine, and for each worker a store and a caller. */
#pragma once

#include <uv.h>

#include "penstock/redis.h"
#include "rules/persist/journal.h"
#include "simulation/history.h"

#define JOURNAL_WORDS (1024 * (size_t)JOURNAL_PAGE_WORDS)

/* A worker's caller for one config. It lasts until its jobs have ended. */
struct generation {
	struct link link;
	struct worker *worker;
	struct penstock_caller *caller;
	unsigned config;
	struct link requests;
	struct event dispatch;
};

struct worker {
	struct machine *node;
	uv_loop_t loop;
	struct penstock_store *store;
	struct link generations; /* the last is in force */
	uint64_t failed;         /* the store's count, when it was last read */
};

struct machine {
	struct host *host;
	struct process *process;
	struct penstock_redis *redis;
	struct state_extension *extension; /* what the store keeps in the state file */
	struct penstock_engine *engine;
	struct worker workers[WORKERS];
	bool is_serving;
	int64_t stalled_until_ns; /* it takes no requests, and wakes no waiters */
	int state_file;           /* the last that it saved; -1 if there is none */
	bool has_crashed;
	struct journal journal;
	uint64_t *journal_words;
};

/* These block, while the other nodes keep running. A node starts from its saved state and its journal. */
void node_start(struct machine *node, unsigned number, unsigned config);
void node_stop(struct machine *node);
void node_crash(struct machine *node, bool keeps_its_disk);

enum reload_outcome {
	RELOAD_WORKS,
	RELOAD_IS_GIVEN_UP,  /* after its engine and callers were created */
	RELOAD_LACKS_MEMORY, /* in the last step, if that needs any */
};

void node_reload(struct machine *node, unsigned config, enum reload_outcome outcome);
void node_save(struct machine *node);
void node_flood(struct machine *node, unsigned rule);

/* ---- request.c ---- */

/* Submits the call, whose inputs are set, and schedules its end. */
void request_begin(struct worker *worker, struct call *call);
void generation_end_requests(struct generation *generation);
void generation_wake(void *generation);

/* ---- run.c ---- */

/* Call it when a request that a waiting room covers has been answered. */
void visitor_schedule_return(const struct call *call);
