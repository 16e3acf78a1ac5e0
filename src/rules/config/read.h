/* What the files that read a rule share. `map` is the rule as it is written, and nothing that they store points into
 * it. Each function returns false with *error set. */
#pragma once

#include "rules/config/rule.h"

/* Read all of a rule but public.index, which is set beforehand. It calls the next five, in this order. */
bool ps_rule_read(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                  struct penstock_error *error);

/* Sets rule->has_rate, and rule->guard if the rule has `concurrency`, `breaker`, `refund` or `block_for`. */
bool ps_guard_read(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                   struct penstock_error *error);

/* The algorithm with its settings, overrides and tiers. */
bool ps_rule_read_limits(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                         struct penstock_error *error);

/* `on_refuse`, but for its waiting room. */
bool ps_refusal_read(const struct yaml_node *yaml, struct arena *arena, const struct refusal **refusal,
                     struct penstock_error *error);

/* Sets rule->room if the rule has a waiting room. */
bool ps_room_settings_read(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                           struct penstock_error *error);

/* How a guard's permits and lockouts are shared through the store, which depends on the rest of the rule. */
bool ps_guard_read_sharing(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                           struct penstock_error *error);

/* The name of an attribute that gives the rule's key, cost or tier. */
bool ps_rule_read_attribute(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *yaml,
                            uint32_t *attribute, struct penstock_error *error);

/* An amount in the rule's smallest unit. */
bool ps_rule_read_amount(const struct rule *rule, const struct yaml_node *yaml, uint64_t *units,
                         struct penstock_error *error);

/* One more limit for a rule that has been read, written as under its `overrides`. The rule is not changed. */
bool ps_rule_read_other_limit(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *entry,
                              struct penstock_limit *limit, struct penstock_error *error);

/* A limit of a rule that has no rate. `entry` is a number of permits, or a map with `concurrency`. */
bool ps_guard_read_limit(const struct rule *rule, const struct yaml_node *entry, struct penstock_limit *limit,
                         struct penstock_error *error);

/* The contents of the file that `yaml` names. */
bool ps_refusal_read_file(const struct yaml_node *yaml, struct arena *arena, struct penstock_text *text,
                          struct penstock_error *error);

/* Read `memory`, and divide it among the rules. */
bool ps_rules_plan_memory(struct penstock_rules *rules, const struct yaml_node *root, struct penstock_error *error);
