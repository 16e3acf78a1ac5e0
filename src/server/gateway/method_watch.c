#include "server/gateway/method_watch.h"

#include <stdlib.h>

#include "rules/matcher.h"
#include "server/gateway/attributes.h"
#include "server/gateway/method_scan.h"

static bool is_method(const char *name)
{
	return name && !strcasecmp(name, "method");
}

static const struct node *method_condition(const struct node *clause)
{
	for (uint32_t i = 0; clause && i < clause->count; i++)
		if (is_method(clause->items[i].name))
			return &clause->items[i];
	return NULL;
}

/* Returns: those that bring a POST under the `match`; none if it is there already. */
static uint64_t methods_that_match(const struct node *match)
{
	size_t count;
	uint64_t methods = 0;
	for (const struct node *item = ps_node_items(method_condition(match), &count); count--; item++) {
		const uint64_t method = method_named(text_trim_blanks(penstock_text(item->text)));
		if (method == method_named(TEXT("POST")))
			return 0;
		methods |= method ? method : METHODS_ALL;
	}
	return methods & method_named(TEXT("GET")) ? methods | method_named(TEXT("HEAD")) : methods;
}

static bool waits_for_more(const struct node *clause)
{
	for (uint32_t i = 0; i < clause->count; i++)
		if (attribute_is_claim_or_body_field(penstock_text(clause->items[i].name)))
			return true;
	return false;
}

/* Returns: the methods that may change what the rule does with a POST. */
static uint64_t study(const struct penstock_rule *rule, const struct node *node, struct watched_rule *watched)
{
	const struct node *tier = ps_node_get(node, "tier");
	watched->is_shadow = rule->shadow;
	watched->tells_methods_apart =
	        (tier && is_method(tier->text)) || (ps_node_get(node, "overrides") && is_method(rule->key[0]));
	uint64_t methods = watched->tells_methods_apart ? METHODS_ALL : methods_that_match(ps_node_get(node, "match"));
	size_t count;
	for (const struct node *clause = ps_node_items(ps_node_get(node, "unless"), &count); count--; clause++) {
		if (!method_condition(clause))
			continue;
		methods = METHODS_ALL;
		watched->tells_methods_apart |= waits_for_more(clause);
	}
	return methods;
}

bool method_watch_init(struct method_watch *watch, const struct penstock_rules *rules, struct penstock_error *error)
{
	size_t count;
	const struct node *nodes = ps_node_items(ps_node_get(ps_rules_root(rules), "rules"), &count);
	watch->rules = calloc(count + 1, sizeof(*watch->rules));
	if (!watch->rules)
		return ps_out_of_memory(error);
	for (uint32_t i = 0, watched = 0; i < count; i++) {
		const uint64_t methods = study(penstock_rules_at(rules, i), &nodes[i], &watch->rules[watched]);
		if (!methods)
			continue;
		if (!watch->matcher && !(watch->matcher = ps_matcher_new(error)))
			return false;
		watch->matcher->early = true;
		watch->methods |= methods;
		if (ps_matcher_add(watch->matcher, &nodes[i], watched++, error) == MAP_NONE)
			return false;
	}
	return !watch->matcher || ps_matcher_finish(watch->matcher, error);
}

void method_watch_free(struct method_watch *watch)
{
	ps_matcher_free(watch->matcher);
	free(watch->rules);
}

struct cover {
	size_t enforced, shadow;
};

/* A further method never takes a rule away, so counts are enough to compare. */
static bool count_cover(const struct method_watch *watch, struct match_state *state,
                        const struct penstock_request *request, struct cover *cover)
{
	*cover = (struct cover){ 0 };
	if (!ps_match_request(state, request))
		return false;
	for (size_t i = 0; i < state->matched.count; i++) {
		const struct watched_rule *rule = &watch->rules[state->matched.items[i]];
		*(rule->is_shadow ? &cover->shadow : &cover->enforced) +=
		        rule->tells_methods_apart ? request->attribute_count : 1;
	}
	return true;
}

enum method_effect method_watch_effect(const struct method_watch *watch, struct match_state *state,
                                       struct buffer *attributes, struct penstock_request *request, uint64_t methods)
{
	struct cover with, without = { 0 };
	const size_t length = attributes->length;
	methods &= watch->methods & ~method_named(TEXT("POST"));
	if (!methods)
		return METHODS_CHANGE_NOTHING;
	attributes_add_methods(attributes, methods, request);
	const bool has_counted = count_cover(watch, state, request, &with) && !attributes->failed;
	attributes->length = length;
	attributes_append(attributes, NULL, 0, request);
	if (!has_counted || ((with.enforced || with.shadow) && !count_cover(watch, state, request, &without)) ||
	    with.enforced > without.enforced)
		return METHODS_ADD_RULES;
	return with.shadow > without.shadow ? METHODS_ADD_SHADOW_RULES : METHODS_CHANGE_NOTHING;
}
