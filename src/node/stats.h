/* What a host shows about a rule. Counts go on across reloads. Call these on the node's thread. */
#pragma once

#include "node/node.h"

/* One reading of a rule, so that its figures agree with each other. */
struct rule_report {
	const struct rule *rule;
	bool is_shared; /* Redis keeps its counts or its permits */
	struct counter_totals decisions;
	struct rule_stats memory;
	struct penstock_rule_status status;
	size_t queued;         /* requests that wait for their turn or for a permit */
	size_t visitors;       /* in its waiting room */
	size_t passes;         /* of its waiting room that are alive, across the fleet */
	size_t standing;       /* its standing overrides that are in force */
	uint64_t permit_limit; /* for each key, if status.has_gate */
};

struct rule_report ps_node_rule_report(const struct node *node, const struct penstock_rule *rule);

/* For a job that only looked or rehearsed. Returns: NULL, or a phrase that explains one rule's outcome beyond its
 * verdict, such as "its breaker is open". */
const char *ps_explain_outcome(const struct penstock_job *job, const struct penstock_outcome *outcome);
