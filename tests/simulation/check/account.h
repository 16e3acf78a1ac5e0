/* All that may have been charged to one key of one rule. A caller cannot see when Redis ran a call, or whether it ran
 * one whose answer was lost, so what a key has used at some moment is known only to lie between two amounts. With no
 * call in flight and none lost, the two are the same. */
#pragma once

#include "simulation/check/check.h"

struct entry {
	const struct call *call;
	int64_t amount, kept;                  /* as charged, and after any refund */
	struct instant earliest, latest;       /* when it was charged, if it was */
	struct instant sure_from;              /* or NEVER */
	struct instant refund_from, refund_by; /* or NEVER */
	bool is_admission;                     /* which this very key allowed: not a fallback's, nor an overdraft */
	bool is_overdraft;
};

#define TICK_NS (5 * MS)
#define TICKS 5000 /* past the end of a run */

/* Under a warm-up or a ramp: how high and how low a key's limit can be within one tick, in costs. */
struct tick {
	double most_rate, least_rate; /* for each nanosecond */
	double most_capacity, least_capacity;
	double most_drained; /* from the start of the run to that of the tick */
	double most_level;   /* at its start, with the part of a token bucket's capacity that it does not have yet */
};

struct account {
	unsigned rule, state_id;
	const struct planned_rule *planned;
	const struct wall_clock *clock;
	int64_t unit; /* of its amounts, so that a bucket drains by its count each nanosecond */
	struct entry entries[2 * CALLS_MAX];
	const struct entry *by_earliest[2 * CALLS_MAX], *by_latest[2 * CALLS_MAX];
	size_t count;
	bool has_recovered; /* at some time */
	struct tick ticks[TICKS];
};

/* The account that `sample` belongs to. */
void account_open(struct account *account, const struct call *sample, unsigned rule);

/* The span of time within which a rule decided a call. */
struct decision_time {
	const struct call *call;
	struct instant from, until;
	int64_t stale_ns; /* how old a node's copy of the key may have been */
};

struct decision_time decision_time_of(const struct call *call, unsigned rule);

/* What the key had used, in its unit. ahead_ns: how long after the rule decided the call. */
int64_t account_least(const struct account *account, const struct decision_time *decided, int64_t ahead_ns);
int64_t account_most(const struct account *account, const struct decision_time *decided, int64_t ahead_ns);

/* The cost that Redis may have forgotten by then, and that could still matter. */
int64_t account_forgotten(const struct account *account, int64_t ns);

int64_t account_drained(const struct account *account, int64_t from_ns, int64_t until_ns, bool at_most);
unsigned account_config(const struct account *account, struct instant at);

/* These three are for a warm-up or a ramp. The first must come before the others. */
void account_set_ticks(struct account *account, const struct call *sample);
int64_t account_most_capacity(const struct account *account, int64_t ns);
int64_t account_variable_drained(const struct account *account, int64_t from_ns, int64_t until_ns);

/* Whether the key may have counted more than was charged, or drained more slowly than its rate. */
bool account_is_held_up(const struct account *account, const struct decision_time *decided);

/* Whether a window's entry counts at `ns` however the clock has moved. */
bool account_still_counts(const struct account *account, const struct entry *entry, int64_t ns);
