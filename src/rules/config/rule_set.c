/* Loading a rule file, and what can be asked of the result. */
#include <errno.h>
#include <stdlib.h>

#include "core/limiter/keyed_limiter.h"
#include "rules/config/rule.h"

static bool check_name_is_new(struct penstock_rules *rules, struct map *names, const struct rule *rule,
                              struct penstock_error *error)
{
	const uint32_t first =
	        ps_map_add(names, &rules->arena, penstock_text(rule->public.name), (uint32_t)rule->public.index);
	if (first == MAP_NONE)
		return ps_out_of_memory(error);
	return first == rule->public.index ||
	       ps_yaml_fail(ps_yaml_get(rule->node, "name"), error, "the rule on line %u is named `%s` too",
	                    rules->rules[first].node->line, rule->public.name);
}

static bool read_rule_list(struct penstock_rules *rules, const struct yaml_node *list, struct penstock_error *error)
{
	if (list && list->kind != YAML_LIST && list->kind != YAML_EMPTY)
		return ps_yaml_fail(list, error, "`rules` needs a list: start each rule with `- name: ...`");
	const struct yaml_node *items = ps_yaml_items(list, &rules->count);
	rules->rules = ps_arena_zeroed(&rules->arena, rules->count, sizeof(*rules->rules));
	if (!rules->rules)
		return ps_out_of_memory(error);
	struct map names = { 0 };
	size_t covering_all = 0;
	for (size_t i = 0; i < rules->count; i++) {
		struct rule *rule = &rules->rules[i];
		rule->node = &items[i];
		rule->public.index = i;
		if (!ps_rule_read(rules, rule, error) || !check_name_is_new(rules, &names, rule, error))
			return false;
		rule->file_limit_count = rule->limit_count;
		rules->keyed_count += rule->public.key_count > 0;
		covering_all +=
		        !rules->matcher->selectors[rule->selector].match.count && !rule->active && !rule->public.shadow;
		if (covering_all > KEYED_LIMITER_CHARGES_MAX)
			return ps_yaml_fail(rule->node, error, "more than %d rules cover every request",
			                    KEYED_LIMITER_CHARGES_MAX);
	}
	return ps_matcher_finish(rules->matcher, error);
}

static bool build_prefilter(struct penstock_rules *rules, struct penstock_error *error)
{
	for (uint32_t i = 0; i < rules->count; i++) {
		if (!rules->rules[i].needs)
			continue;
		if (!rules->prefilter && !(rules->prefilter = ps_matcher_new(error)))
			return false;
		rules->prefilter->is_prefilter = true;
		if (ps_matcher_add(rules->prefilter, rules->rules[i].node, i, error) == MAP_NONE)
			return false;
	}
	return !rules->prefilter || ps_matcher_finish(rules->prefilter, error);
}

/* Callers other than the gateway name their attributes as they please. */
static bool check_spelling(const struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(rules);
	return !ps_yaml_get(root, "gateway") || ps_yaml_get(root, "api") || ps_yaml_get(root, "resp") ||
	       ps_yaml_get(root, "envoy") || ps_attributes_check_spelling(&rules->matcher->attributes, error);
}

static bool read_rules(struct penstock_rules *rules, struct penstock_error *error)
{
	const struct yaml_node *root = ps_rules_root(rules);
	return ps_yaml_names(root,
	                     NAMES("rules", "memory", "workers", "gateway", "api", "resp", "envoy", "admin", "redis",
	                           "jwt", "cors", "state_file"),
	                     error) &&
	       (rules->matcher = ps_matcher_new(error)) && read_rule_list(rules, ps_yaml_get(root, "rules"), error) &&
	       check_spelling(rules, error) && build_prefilter(rules, error) && ps_rules_plan_memory(rules, error);
}

/* Takes over the document. */
static int rules_from(struct yaml_document *document, struct penstock_rules **rules, struct penstock_error *error)
{
	struct penstock_rules *made = calloc(1, sizeof(*made));
	if (!made) {
		ps_document_free(document);
		ps_out_of_memory(error);
		return -ENOMEM;
	}
	made->references = 1;
	made->document = document;
	if (!read_rules(made, error)) {
		const bool exhausted = ps_is_out_of_memory(error) || made->arena.exhausted ||
		                       (made->matcher && made->matcher->arena.exhausted) ||
		                       (made->prefilter && made->prefilter->arena.exhausted);
		penstock_rules_free(made);
		return exhausted ? -ENOMEM : -EINVAL;
	}
	*rules = made;
	return 0;
}

int penstock_rules_load(const char *path, struct penstock_rules **rules, struct penstock_error *error)
{
	struct yaml_document *document;
	*rules = NULL;
	const int status = ps_document_load(path, &document, error);
	return status ? status : rules_from(document, rules, error);
}

int penstock_rules_parse(struct penstock_text yaml, const char *path, struct penstock_rules **rules,
                         struct penstock_error *error)
{
	struct yaml_document *document;
	*rules = NULL;
	const int status = ps_document_parse(yaml, path, &document, error);
	return status ? status : rules_from(document, rules, error);
}

void penstock_rules_free(struct penstock_rules *rules)
{
	if (!rules || atomic_fetch_sub(&rules->references, 1) > 1)
		return;
	if (rules->base) {
		penstock_rules_free(rules->base);
	} else {
		ps_matcher_free(rules->matcher);
		ps_matcher_free(rules->prefilter);
		ps_document_free(rules->document);
	}
	ps_arena_free(&rules->arena);
	free(rules);
}

const struct yaml_node *ps_rules_root(const struct penstock_rules *rules)
{
	return ps_document_root(rules->document);
}

size_t penstock_rules_count(const struct penstock_rules *rules)
{
	return rules->count;
}

const struct penstock_rule *penstock_rules_at(const struct penstock_rules *rules, size_t index)
{
	return index < rules->count ? &rules->rules[index].public : NULL;
}

bool penstock_rules_shared(const struct penstock_rules *rules)
{
	for (size_t i = 0; i < rules->count; i++)
		if (rules->rules[i].is_shared || (rules->rules[i].guard && rules->rules[i].guard->lease_ns))
			return ps_yaml_get(ps_rules_root(rules), "redis");
	return false;
}

const struct penstock_text *penstock_rules_inputs(const struct penstock_rules *rules, size_t *count)
{
	return ps_matcher_inputs(rules->matcher, count);
}
