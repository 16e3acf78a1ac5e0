/* One thread's handle on an engine: its store, scratch space and counters. Private to src/rules. */
#pragma once

#include "rules/decision/observer.h"
#include "rules/engine/internal.h"
#include "rules/persist/journal.h"
#include "util/heap.h"
#include "util/list.h"

enum binding_kind {
	BINDING_RATE,
	BINDING_LOCKOUT,
	BINDING_FAILURES,
	BINDING_KINDS,
};

/* One thread's own data for a rule. */
struct rule_use {
	void *bindings[BINDING_KINDS]; /* a local rule has them only for its former scope */
	bool is_bound[BINDING_KINDS];
	struct sampler sampler;
	struct counter_row *row;
};

/* A caller's jobs that wait in a queue or for a permit, ordered by when each is to resume. A job runs only on its
 * caller's thread, but any thread may end its wait. */
struct wakeups {
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	struct heap deadlines;
	void (*wake)(void *context);
	void *context;
	bool has_seen_reload;
};

struct penstock_caller {
	struct penstock_engine *engine;
	struct penstock_store *store;
	struct match_state *match, *prefilter_match;
	struct rule_use *uses;                  /* by rule, and then one for all inline rules */
	struct inline_rule_cache *inline_rules; /* NULL until it decides an inline limit */
	uint64_t random;
	struct counter_row *row;
	size_t open_jobs;
	struct evaluation *spares;
	struct wakeups wakeups;
	struct journal_cursor cursor;
	struct decision_observer *observer; /* or NULL */
	uint64_t next_trace_id;
	struct link follow_ups;      /* see follow_up.h */
	unsigned done_depth;         /* how many jobs' `done` callbacks are running */
	struct penstock_job own_job; /* for penstock_decide */
};
