/* A node's statistics, as plain values for its host to show. Counts go on across reloads. On the node's thread. */
#pragma once

#include "node/node.h"

struct node_report {
	const char *version; /* of the rule file */
	int64_t started_ns;  /* Unix time */
	int64_t now_ms;      /* Unix time by the clock that overrides follow */
	struct counter_totals requests;
	size_t memory_bytes; /* the `memory` setting */
	uint64_t reloads, refused_reloads;
	const char *reload_error; /* NULL unless the latest reload was refused */
	const struct override_set *overrides;
	size_t overrides_in_force;
	bool has_redis;
	struct penstock_redis_stats redis;
	const struct snapshotter *state_file; /* or NULL. Read only its path and its atomic fields */
};

struct node_report ps_node_report(const struct node *node);

/* One reading of a rule, so that its figures agree with each other. */
struct rule_report {
	const struct rule *rule;
	bool is_shared; /* Redis keeps its counts or its permits */
	struct counter_totals decisions;
	struct rule_stats memory;
	struct penstock_rule_status status;
	size_t queued;         /* requests that wait for their turn or for a permit */
	size_t visitors;       /* in its waiting room */
	uint64_t permit_limit; /* for each key, if status.has_gate */
};

struct rule_report ps_node_rule_report(const struct node *node, const struct penstock_rule *rule);

/* As penstock_hot_keys. */
static inline size_t node_hot_keys(const struct node *node, const struct penstock_rule *rule,
                                   enum penstock_ranking ranking, struct penstock_hot_key *keys, size_t room)
{
	return penstock_hot_keys(node->reloader.engine, rule, ranking, keys, room);
}

/* For a job that only looked or rehearsed. Returns: NULL, or a phrase that explains one rule's outcome beyond its
 * verdict, such as "its breaker is open". */
const char *ps_explain_outcome(const struct penstock_job *job, const struct penstock_outcome *outcome);
