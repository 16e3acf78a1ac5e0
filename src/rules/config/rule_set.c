#include "rules/config/rule_set.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "core/limiter/keyed_limiter.h"
#include "rules/config/read.h"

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
		rule->public.index = i;
		if (!ps_rule_read(&(struct rule_reader){ rules, rule, &items[i], .error = error }))
			return false;
		const uint32_t first = ps_map_add(&names, &rules->arena, penstock_text(rule->public.name), (uint32_t)i);
		if (first == MAP_NONE)
			return ps_out_of_memory(error);
		if (first != i)
			return ps_yaml_fail(ps_yaml_get(&items[i], "name"), error,
			                    "the rule on line %u is named `%s` too", items[first].line,
			                    rule->public.name);
		rule->file_limit_count = rule->limit_count;
		rules->keyed_count += rule->public.key_count > 0;
		covering_all +=
		        !rules->matcher->selectors[rule->selector].match.count && !rule->active && !rule->public.shadow;
		if (covering_all > KEYED_LIMITER_CHARGES_MAX)
			return ps_yaml_fail(&items[i], error, "more than %d rules cover every request",
			                    KEYED_LIMITER_CHARGES_MAX);
	}
	return ps_rooms_link(rules, list, error) && ps_matcher_finish(rules->matcher, error);
}

static bool build_prefilter(struct penstock_rules *rules, const struct yaml_node *root, struct penstock_error *error)
{
	for (uint32_t i = 0; i < rules->count; i++) {
		if (!rules->rules[i].needs)
			continue;
		if (!rules->prefilter && !(rules->prefilter = ps_matcher_new(error)))
			return false;
		rules->prefilter->is_prefilter = true;
		if (ps_matcher_add(rules->prefilter, ps_rule_yaml(root, i), i, error) == MAP_NONE)
			return false;
	}
	return !rules->prefilter || ps_matcher_finish(rules->prefilter, error);
}

static bool read_rules(struct penstock_rules *rules, const struct yaml_node *root, struct penstock_error *error)
{
	int refuses_unmatched = false;
	if (!ps_yaml_names(root,
	                   NAMES("rules", "memory", "workers", "gateway", "api", "resp", "envoy", "admin", "redis",
	                         "jwt", "cors", "languages", "state_file", "unmatched", "decision_log"),
	                   error) ||
	    !ps_yaml_choice(ps_yaml_get(root, "unmatched"), NAMES("allow", "refuse"), &refuses_unmatched, error) ||
	    !(rules->matcher = ps_matcher_new(error)))
		return false;
	rules->refuses_unmatched = refuses_unmatched;
	rules->has_redis = ps_yaml_get(root, "redis");
	/* The callers of the other listeners name their attributes as they please. */
	rules->matcher->attributes.is_gateway_only = ps_yaml_get(root, "gateway") && !ps_yaml_get(root, "api") &&
	                                             !ps_yaml_get(root, "resp") && !ps_yaml_get(root, "envoy");
	return read_rule_list(rules, ps_yaml_get(root, "rules"), error) && build_prefilter(rules, root, error) &&
	       ps_rules_plan_memory(rules, root, error);
}

static int fail_for_memory(struct penstock_error *error)
{
	ps_out_of_memory(error);
	return -ENOMEM;
}

int ps_rules_read(const struct yaml_node *root, struct penstock_rules **rules, struct penstock_error *error)
{
	struct penstock_rules *made = calloc(1, sizeof(*made));
	*rules = NULL;
	if (!made)
		return fail_for_memory(error);
	made->references = 1;
	if (!read_rules(made, root, error)) {
		const bool exhausted = ps_is_out_of_memory(error) || made->arena.exhausted ||
		                       (made->matcher && made->matcher->arena.exhausted) ||
		                       (made->prefilter && made->prefilter->arena.exhausted);
		penstock_rules_free(made);
		return exhausted ? -ENOMEM : -EINVAL;
	}
	*rules = made;
	return 0;
}

/* For the public loaders: read the rules, keep the `redis` section beside them, and free the document. */
static int consume_document(struct yaml_document *document, struct penstock_rules **rules, struct penstock_error *error)
{
	const struct yaml_node *root = ps_document_root(document);
	int status = ps_rules_read(root, rules, error);
	if (!status && !((*rules)->redis_section = ps_document_extract(root, "redis"))) {
		penstock_rules_free(*rules);
		*rules = NULL;
		status = fail_for_memory(error);
	}
	ps_document_free(document);
	return status;
}

int penstock_rules_load(const char *path, struct penstock_rules **rules, struct penstock_error *error)
{
	struct yaml_document *document;
	*rules = NULL;
	const int status = ps_document_load(path, &document, error);
	return status ? status : consume_document(document, rules, error);
}

int penstock_rules_parse(struct penstock_text yaml, const char *path, struct penstock_rules **rules,
                         struct penstock_error *error)
{
	struct yaml_document *document;
	*rules = NULL;
	const int status = ps_document_parse(yaml, path, &document, error);
	return status ? status : consume_document(document, rules, error);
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
		ps_document_free(rules->redis_section);
	}
	ps_arena_free(&rules->arena);
	free(rules);
}

const struct yaml_node *ps_rule_yaml(const struct yaml_node *root, size_t index)
{
	const struct yaml_node *list = ps_yaml_get(root, "rules");
	assert(list && index < list->count);
	return &list->items[index];
}

const struct yaml_node *ps_rule_fallback_yaml(const struct yaml_node *root, size_t index)
{
	return ps_yaml_get(ps_yaml_get(ps_rule_yaml(root, index), "on_refuse"), "upstream");
}

const struct yaml_node *ps_rules_kept_root(const struct penstock_rules *rules)
{
	assert(rules->redis_section);
	return ps_document_root(rules->redis_section);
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
			return rules->has_redis;
	return false;
}

const struct penstock_text *penstock_rules_inputs(const struct penstock_rules *rules, size_t *count)
{
	return ps_matcher_inputs(rules->matcher, count);
}
