/* Adds a rule's part to a request's plan, with the charges, guards and waits that it needs. If memory is short, the
 * evaluation's arena says so. Private to src/rules/decision. */
#pragma once

#include "rules/decision/evaluation.h"
#include "rules/decision/rule_input.h"

/* The latest key that was hashed: rules next to each other often have the same one. */
struct hashed_key {
	struct penstock_text key;
	struct key hash;
};

/* Returns: false for a bad request, which the input then describes. */
bool ps_add_part(struct evaluation *eval, struct rule_input *input, struct hashed_key *latest);

/* A shortcut for a rule whose state is_plain, in a request that has no only_rule and is not look_only.
 * Returns: false, with nothing added, if the request needs ps_add_part after all. */
bool ps_add_plain_part(struct evaluation *eval, const struct rule *rule, const struct rule_state *state,
                       struct hashed_key *latest);
