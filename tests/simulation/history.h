/* What the nodes' callers saw. The checker reads this, the plan and the faults, and none of the libraries' code. */
#pragma once

#include "penstock/protection.h"
#include "penstock/room.h"
#include "simulation/plan.h"

#define CALLS_MAX 16384
#define CONFIG_PERIODS_MAX 512
#define PROCESSES_MAX 128
#define FLOODS_MAX 128
#define OPENINGS_MAX 1024

/* One run of a node's program. */
struct process {
	unsigned node;
	unsigned state_id;              /* the same for processes that load each other's state file */
	int64_t started_ns, stopped_ns; /* serving */
	bool has_recovered;             /* its state was recovered from the journal after a crash */
};

/* A config is in force from this instant until the next period with the same state_id. */
struct config_period {
	unsigned state_id, config;
	struct instant from;
};

/* One request. */
struct call {
	const struct process *process;
	unsigned config;
	unsigned rules; /* a bit for each that covers it */
	unsigned keys[KEY_ATTRIBUTES];
	int64_t cost, true_cost;
	bool is_dry_run;
	enum penstock_result result;           /* that it reports, if it is admitted */
	struct instant asked, answered, ended; /* a cancelled one is answered and ended at once */
	bool was_pending, met_reload;
	bool is_last; /* it comes alone, when everything has long been quiet */
	int64_t queued_ns;
	bool by_fallback;     /* the store counted it as failed */
	uint32_t known_nodes; /* when it was answered */

	int status;
	struct penstock_decision answer;
	int named_rule;         /* or -1 */
	unsigned outcome_rules; /* a bit for each rule that has an outcome */
	struct penstock_decision outcomes[RULES_MAX];

	/* In a waiting room. A ticket is identified by the call that first got it. */
	const struct call *brought, *given;
	struct penstock_place place; /* the one that it comes with, and then that of its answer */
	bool has_place;
	int64_t failure_retry_ns; /* if it kept a place when it reported a failure, as it ended: when to come back */
};

/* Requests of cost 1 for keys that nobody has used, all at one instant. */
struct flood {
	const struct process *process;
	unsigned rule;
	int64_t at_ns, admitted, unavailable;
};

/* A breaker has opened, as reported to its watcher. */
struct opening {
	const struct process *process;
	unsigned rule;
	struct instant at;
};

struct history {
	struct call calls[CALLS_MAX]; /* in the order of `asked` */
	struct config_period config_periods[CONFIG_PERIODS_MAX];
	struct process processes[PROCESSES_MAX];
	struct flood floods[FLOODS_MAX];
	struct opening openings[OPENINGS_MAX];
	size_t call_count, config_period_count, process_count, flood_count, opening_count;
	size_t failed_reloads, stalls;
};

extern struct history history;

static inline bool is_admitted(const struct call *call)
{
	return !call->status && call->answer.verdict == PENSTOCK_ALLOW;
}

static inline bool would_charge(const struct call *call)
{
	return call->cost && !call->is_dry_run;
}

static inline bool has_outcome(const struct call *call, unsigned rule)
{
	return call->outcome_rules >> rule & 1;
}

/* Without a backend, a request that a room covers is covered by no other rule. Returns: such a rule, or NULL. */
static inline const struct planned_rule *room_of(const struct call *call)
{
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		if (call->rules >> rule & 1 && plan.rules[rule].has_room)
			return &plan.rules[rule];
	return NULL;
}

void call_describe(FILE *out, const struct call *call);
void history_describe(FILE *out);
