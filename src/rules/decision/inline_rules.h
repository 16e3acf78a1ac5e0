/* Each caller caches a rule for each inline limit that it has lately seen (see rules/decision/inline_request.h). Such a
 * rule has that one limit, and lets the request take the same stages as any other. Private to src/rules. */
#pragma once

#include "core/limiter/inline_limit.h"
#include "rules/decision/caller.h"

struct inline_rule {
	size_t references; /* the cache's, and one for each job */
	struct inline_limit limit;
	struct penstock_limit public_limit;
	struct rule rule;
	void *binding; /* the store's */
};

/* Returns: a new reference, or NULL with *problem saying what is wrong with the spec; that is NULL if memory ran out.
 */
struct inline_rule *ps_inline_rule_acquire(struct penstock_caller *caller, const struct inline_spec *spec,
                                           const char **problem);
void ps_inline_rule_release(struct penstock_caller *caller, struct inline_rule *rule);
void ps_inline_rules_free(struct penstock_caller *caller);
