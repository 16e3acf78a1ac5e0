/* What a seed decides before its run: the fleet, the versions of its rule file (its configs), and the faults. */
#pragma once

#include <stdio.h>

#include "simulation/world/faults.h"

#define NODES_MAX 4
#define WORKERS 2
#define RULES_MAX 5
#define CONFIGS 3
#define KEYS 2 /* the values of each key attribute */
#define RUN_NS (16 * SECOND)
#define LEASE_NS SECOND
#define COLD_FACTOR 3
#define FLOODED_MEMORY_BYTES (256 << 10)
#define CALENDAR_BOUNDARIES 4

enum kind {
	TOKEN_BUCKET,
	LEAKY_BUCKET,
	SLIDING_WINDOW,
	FIXED_WINDOW,
	CONCURRENCY,
	BREAKER,
};

enum key_attribute {
	NO_KEY,
	BY_USER,
	BY_ITEM,
	KEY_ATTRIBUTES
};

enum on_failure {
	SHARE,
	REFUSE,
	ALLOW,
};

struct quota {
	int64_t count, capacity; /* they differ only in a bucket */
};

#define REPLACED_QUOTA ((struct quota){ 100, 100 }) /* what the file says under an operator's limit */

enum calendar {
	NO_CALENDAR,
	DAY,
	WEEK,
	MONTH,
};

/* How a config gives a rule's second key a limit of its own. */
enum override_source {
	NO_OVERRIDE,
	IN_THE_FILE,
	BY_OPERATOR,
	BY_HASH, /* an operator's, of a key whose text the node does not have */
};

struct planned_breaker {
	int64_t window_calls, min_calls, failure_percent, probes, open_for_ns, probe_timeout_ns;
};

/* Rule number N is named rN, and covers the requests that have an attribute of that name. */
struct planned_rule {
	enum kind kind;
	enum key_attribute key;
	int64_t period_ns, max_wait_ns;
	struct quota quotas[CONFIGS];
	bool varies; /* between configs */
	bool is_local, is_shadow, confirms;
	bool is_total; /* in place of a fixed window that outlasts the run */
	enum on_failure on_failure;

	enum override_source overrides[CONFIGS];
	bool is_replaced[CONFIGS]; /* its own quota is an operator's, in place of the file's */
	bool is_absent[CONFIGS];   /* a rule of another name, which covers nothing, replaces it */
	/* For a second key whose limit can change while only its hash is known: until its next request it may drain at
	 * this rule's rate. */
	const struct planned_rule *drains_like;

	enum calendar calendar;
	int64_t boundaries_ns[CALENDAR_BOUNDARIES]; /* of its windows around the run, in Unix time */

	int64_t warmup_ns;
	int64_t ramp_from, ramp_start_ns, ramp_over_ns; /* a count for each period, and a Unix time */
	bool has_room;
	int64_t opens_ns; /* a Unix time, or 0 */
	struct planned_breaker breaker;
};

struct plan {
	/* Requests wait in the engine and follow reloads, as a gateway's do, and any rules may cover the same one. */
	bool has_backend;
	/* All rules are hard caps that regain nothing during the run, and Redis loses data. */
	bool has_losses;
	const struct fault *absence; /* it keeps a node away for longer than the others wait; or NULL */
	unsigned node_count, rule_count;
	struct planned_rule rules[RULES_MAX];
	struct planned_rule second_keys[RULES_MAX]; /* the same rules as their overrides make them */
	const char *zone;
	int64_t origin_ns; /* a Unix time that every clock starts near; with a zone, a midnight there */
	bool has_floods;
	struct wall_clock node_clocks[NODES_MAX];
	int64_t gap_ns;            /* the mean between arrivals */
	int64_t refund_percent;    /* of requests are cancelled or settled for less */
	int64_t overdraft_percent; /* are settled for more */
	int64_t reload_gap_ns;     /* the mean between reloads and restarts */
};

extern struct plan plan;

void plan_make(void);
void plan_make_with_backend(void);
void plan_make_with_losses(void);

/* Configs also differ in the order of their rules. */
unsigned plan_rule_at(unsigned config, size_t index);

/* Sets the rule's boundaries_ns from the system's own calendar. */
void calendar_find_boundaries(struct planned_rule *rule);

/* Returns: a rate or a number of permits as text, which is valid until the next call. */
const char *plan_limit_text(const struct planned_rule *rule, int64_t count);
void plan_write_rules(FILE *out, unsigned config);
void plan_describe(FILE *out);

static inline bool is_bucket(const struct planned_rule *rule)
{
	return rule->kind == TOKEN_BUCKET || rule->kind == LEAKY_BUCKET;
}

static inline const char *key_value(enum key_attribute attribute, unsigned index)
{
	return attribute == BY_USER ? (index ? "bo" : "ann") : (index ? "rice" : "tea");
}

static inline bool has_rate(const struct planned_rule *rule)
{
	return rule->kind <= FIXED_WINDOW;
}

static inline bool is_shared_hard_cap(const struct planned_rule *rule)
{
	return has_rate(rule) && !rule->is_local && rule->period_ns >= PENSTOCK_HOUR;
}

static inline bool has_variable_rate(const struct planned_rule *rule)
{
	return rule->warmup_ns || rule->ramp_over_ns;
}

static inline bool is_overridden(const struct planned_rule *rule)
{
	return rule->overrides[0] || rule->overrides[1] || rule->overrides[2];
}

static inline bool can_be_flooded(const struct planned_rule *rule)
{
	return plan.has_floods && has_rate(rule) && rule->is_local && rule->key && !rule->is_shadow && !rule->varies;
}

/* Returns: a bit for each rule of that kind. */
unsigned plan_rules_of_kind(enum kind kind);
