/* Many servers let a _method field in a POST's body replace its method. This tells whether another method would bring
 * a request under more rules, since only then is its body worth scanning. */
#pragma once

#include "rules/match/routes.h"
#include "util/buffer.h"

struct method_rules {
	struct matcher *matcher; /* of the rules that another method may bring in; NULL if there are none */
	struct method_rule {
		bool is_shadow;
		bool tells_methods_apart; /* by a tier, an override or an `unless` that the matcher cannot see */
	} * rules;                        /* in the matcher's order */
	uint64_t methods;                 /* the methods that may bring a rule in */
};

enum method_effect {
	METHODS_CHANGE_NOTHING,
	METHODS_ADD_SHADOW_RULES,
	METHODS_ADD_RULES,
};

/* Start zeroed, and free also after a failure. */
bool method_rules_init(struct method_rules *method_rules, const struct yaml_node *root,
                       const struct penstock_rules *rules, struct penstock_error *error);
void method_rules_free(struct method_rules *method_rules);

/* What `methods` would change for the request that has these attributes, which are left as they were.
 * state: made for method_rules->matcher. */
enum method_effect method_rules_effect(const struct method_rules *method_rules, struct match_state *state,
                                       struct buffer *attributes, struct penstock_request *request, uint64_t methods);
