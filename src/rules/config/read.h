/* What the files that read a rule share. Nothing that they store points into the YAML tree. Each function returns false
 * with the error set. Private to src/rules/config. */
#pragma once

#include "rules/config/rule.h"
#include "util/text.h"

struct rule_reader {
	struct penstock_rules *rules;
	struct rule *rule;
	const struct yaml_node *map; /* the rule as it is written; NULL when an operator's limit is read later */
	struct penstock_error *error;

	const struct penstock_calendar *calendars[CALENDAR_MONTH + 1]; /* shared by the rule's limits */
	struct map limit_indexes;                                      /* the index of each distinct limit */
};

static inline const struct yaml_node *setting(const struct rule_reader *reader, const char *name)
{
	return ps_yaml_get(reader->map, name);
}

/* Refuse the first of these settings that the rule has, with the error "`NAME` WHY". */
bool ps_rule_forbid(const struct rule_reader *reader, const char *const *names, const char *why);

/* Read all of a rule but public.index, which is set beforehand. It calls the next five, in this order. */
bool ps_rule_read(struct rule_reader *reader);

/* Sets rule->has_rate, and rule->guard if the rule has any of GUARD_SETTING_NAMES. */
bool ps_guard_read(const struct rule_reader *reader);

/* The algorithm with its settings, overrides and tiers. */
bool ps_rule_read_limits(struct rule_reader *reader);

/* `on_refuse`, but for its waiting room. */
bool ps_refusal_read(const struct rule_reader *reader);

/* Sets rule->room if the rule has a waiting room. */
bool ps_room_settings_read(const struct rule_reader *reader);

/* How a guard's permits and lockouts are shared through the store, which depends on the rest of the rule. */
bool ps_guard_read_sharing(const struct rule_reader *reader);

/* The name of an attribute that gives the rule's key, cost or tier. */
bool ps_rule_read_attribute(const struct rule_reader *reader, const struct yaml_node *yaml, uint32_t *attribute);

/* An amount in the rule's smallest unit. */
bool ps_rule_read_amount(const struct rule_reader *reader, const struct yaml_node *yaml, uint64_t *units);

/* A limit other than the rule's own, written as under `overrides`. The rule is not changed. */
bool ps_rule_read_other_limit(struct rule_reader *reader, const struct yaml_node *entry, struct penstock_limit *limit);

/* A limit of a rule that has no rate. `entry` is a number of permits, or a map with `concurrency`. */
bool ps_guard_read_limit(const struct rule_reader *reader, const struct yaml_node *entry, struct penstock_limit *limit);

/* The contents of the file that `yaml` names. */
bool ps_refusal_read_file(const struct rule_reader *reader, const struct yaml_node *yaml, struct penstock_text *text);

/* Resolve `closes_with` and visitor.RULE, once all the rules of `list` have been read. */
bool ps_rooms_link(struct penstock_rules *rules, const struct yaml_node *list, struct penstock_error *error);

/* Read `memory`, and divide it among the rules. */
bool ps_rules_plan_memory(struct penstock_rules *rules, const struct yaml_node *root, struct penstock_error *error);
