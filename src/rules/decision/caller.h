/* One thread's handle on an engine: its store, scratch space and counters. Private to src/rules. */
#pragma once

#include "rules/decision/wakeups.h"
#include "rules/engine/internal.h"
#include "rules/persist/journal.h"

enum binding_kind {
	BINDING_RATE,
	BINDING_LOCKOUT,
	BINDING_KINDS,
};

/* One thread's own data for a rule. */
struct rule_use {
	void *bindings[BINDING_KINDS]; /* a local rule has them only for its former scope */
	bool is_bound[BINDING_KINDS];
	struct sampler sampler;
	struct counter_row *row;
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
	struct penstock_job own_job; /* for penstock_decide */
};
