#include "server/gateway/method_rules.h"

#include <stdlib.h>

#include "rules/config/rule_set.h"
#include "rules/match/matcher.h"
#include "server/frontend/attributes.h"
#include "server/frontend/method_scan.h"

static bool is_method(const char *name)
{
	return name && !strcasecmp(name, "method");
}

static const struct yaml_node *method_condition(const struct yaml_node *clause)
{
	for (uint32_t i = 0; clause && i < clause->count; i++)
		if (is_method(clause->items[i].name))
			return &clause->items[i];
	return NULL;
}

/* Returns: the methods that bring a POST under the `match`; none if it matches POST already. */
static uint64_t methods_that_match(const struct yaml_node *match)
{
	size_t count;
	uint64_t methods = 0;
	for (const struct yaml_node *item = ps_yaml_items(method_condition(match), &count); count--; item++) {
		const uint64_t method = method_named(text_trim_blanks(penstock_text(item->text)));
		if (method == method_named(TEXT("POST")))
			return 0;
		methods |= method ? method : METHODS_ALL;
	}
	return methods & method_named(TEXT("GET")) ? methods | method_named(TEXT("HEAD")) : methods;
}

static bool reads_token_or_body(const struct yaml_node *clause)
{
	for (uint32_t i = 0; i < clause->count; i++)
		if (attribute_is_claim_or_body_field(penstock_text(clause->items[i].name)))
			return true;
	return false;
}

/* Returns: the methods that may change what the rule does with a POST. */
static uint64_t relevant_methods(const struct penstock_rule *rule, const struct yaml_node *node,
                                 struct method_rule *entry)
{
	const struct yaml_node *tier = ps_yaml_get(node, "tier");
	entry->is_shadow = rule->shadow;
	entry->tells_methods_apart =
	        (tier && is_method(tier->text)) || (ps_yaml_get(node, "overrides") && is_method(rule->key[0]));
	uint64_t methods = entry->tells_methods_apart ? METHODS_ALL : methods_that_match(ps_yaml_get(node, "match"));
	size_t count;
	for (const struct yaml_node *clause = ps_yaml_items(ps_yaml_get(node, "unless"), &count); count--; clause++) {
		if (!method_condition(clause))
			continue;
		methods = METHODS_ALL;
		entry->tells_methods_apart |= reads_token_or_body(clause);
	}
	return methods;
}

bool method_rules_init(struct method_rules *method_rules, const struct yaml_node *root,
                       const struct penstock_rules *rules, struct penstock_error *error)
{
	const size_t count = penstock_rules_count(rules);
	method_rules->rules = calloc(count + 1, sizeof(*method_rules->rules));
	if (!method_rules->rules)
		return ps_out_of_memory(error);
	for (uint32_t i = 0, added = 0; i < count; i++) {
		const uint64_t methods = relevant_methods(penstock_rules_at(rules, i), ps_rule_yaml(root, i),
		                                          &method_rules->rules[added]);
		if (!methods)
			continue;
		if (!method_rules->matcher && !(method_rules->matcher = ps_matcher_new(error)))
			return false;
		method_rules->matcher->is_prefilter = true;
		method_rules->methods |= methods;
		if (ps_matcher_add(method_rules->matcher, ps_rule_yaml(root, i), added++, error) == MAP_NONE)
			return false;
	}
	return !method_rules->matcher || ps_matcher_finish(method_rules->matcher, error);
}

void method_rules_free(struct method_rules *method_rules)
{
	ps_matcher_free(method_rules->matcher);
	free(method_rules->rules);
}

struct match_count {
	size_t enforced, shadow;
};

/* Another method never takes a rule away, so counts are enough to compare. */
static bool count_matches(const struct method_rules *method_rules, struct match_state *state,
                          const struct penstock_request *request, struct match_count *count)
{
	*count = (struct match_count){ 0 };
	if (!ps_match_request(state, request))
		return false;
	for (size_t i = 0; i < state->matched.count; i++) {
		const struct method_rule *rule = &method_rules->rules[state->matched.items[i]];
		*(rule->is_shadow ? &count->shadow : &count->enforced) +=
		        rule->tells_methods_apart ? request->attribute_count : 1;
	}
	return true;
}

enum method_effect method_rules_effect(const struct method_rules *method_rules, struct match_state *state,
                                       struct buffer *attributes, struct penstock_request *request, uint64_t methods)
{
	struct match_count with, without = { 0 };
	const size_t length = attributes->length;
	methods &= method_rules->methods & ~method_named(TEXT("POST"));
	if (!methods)
		return METHODS_CHANGE_NOTHING;
	attributes_add_methods(attributes, methods, request);
	const bool has_counted = count_matches(method_rules, state, request, &with) && !attributes->failed;
	attributes->length = length;
	attributes_append(attributes, NULL, 0, request);
	if (!has_counted ||
	    ((with.enforced || with.shadow) && !count_matches(method_rules, state, request, &without)) ||
	    with.enforced > without.enforced)
		return METHODS_ADD_RULES;
	return with.shadow > without.shadow ? METHODS_ADD_SHADOW_RULES : METHODS_CHANGE_NOTHING;
}
