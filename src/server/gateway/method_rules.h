/* Tells whether a POST would come under more rules with a further method. Only then is its body worth reading. */
#pragma once

#include "rules/match/routes.h"
#include "util/buffer.h"

struct method_rules {
	struct matcher *matcher; /* of the rules that a further method may bring in; NULL if there are none */
	struct method_rule {
		bool is_shadow;
		bool tells_methods_apart; /* in ways that the matcher cannot see */
	} * rules;                        /* by selector */
	uint64_t methods;                 /* that may bring one in */
};

enum method_effect {
	METHODS_CHANGE_NOTHING,
	METHODS_ADD_SHADOW_RULES,
	METHODS_ADD_RULES,
};

/* Start zeroed, and free also after a failure. */
bool method_rules_init(struct method_rules *method_rules, const struct penstock_rules *rules,
                       struct penstock_error *error);
void method_rules_free(struct method_rules *method_rules);

/* What `methods` would change for the request that has these attributes, which are left as they were.
 * state: for the watch's matcher. */
enum method_effect method_rules_effect(const struct method_rules *method_rules, struct match_state *state,
                                       struct buffer *attributes, struct penstock_request *request, uint64_t methods);
