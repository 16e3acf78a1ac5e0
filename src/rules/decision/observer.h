/* An observer hears what an audit trail needs from one caller: its refusals, and every change to what a hard cap has
 * counted. It is called on the caller's thread, and must not call the engine. What it is given lasts for that call. */
#pragma once

#include "penstock/rules.h"

/* One value of an attribute that the rules read. A path has no query, and cookies come one by one. */
struct observed_attribute {
	struct penstock_text name, value;
	struct penstock_text key_form; /* the value as keys compare it */
	bool is_amount;                /* a rule reads it as a cost */
};

struct observed_request {
	uint64_t id;                                 /* random, and never 0 */
	struct penstock_amount cost;                 /* as in struct penstock_request */
	const struct observed_attribute *attributes; /* those of one name are adjacent */
	size_t attribute_count;
	const struct observed_attribute *params; /* the parts of the path that are in a rule's key */
	size_t param_count;
};

enum observed_kind {
	OBSERVED_REFUSAL,
	OBSERVED_CHARGE,
	OBSERVED_SETTLEMENT, /* a charge has been replaced by its true cost, which is 0 for a refund */
	OBSERVED_REFUND,     /* of the key's latest charges, by a caller without the job */
	OBSERVED_RESET,      /* by `reset_on` */
};

/* Amounts are in the rule's smallest unit. */
struct observation {
	enum observed_kind kind;
	int64_t unix_ns;
	uint64_t id;                            /* of the request that was refused or charged, or 0 */
	const struct observed_request *request; /* in the first observation of a decision; otherwise NULL */
	const struct penstock_rule *rule;       /* NULL if the request was refused because no rule covers it */
	struct penstock_text key;               /* encoded: see config/key_format.h */
	enum penstock_verdict verdict;
	uint64_t amount;
	uint64_t true_cost; /* for a settlement */
	unsigned status;    /* the reported status that caused a settlement or a reset, or 0 */
	bool knows_remaining;
	uint64_t remaining;
};

struct decision_observer {
	void (*observe)(struct decision_observer *observer, const struct observation *observation);
};

/* Call it before the caller's first job. The observer must outlive the caller. */
void ps_caller_set_observer(struct penstock_caller *caller, struct decision_observer *observer);
