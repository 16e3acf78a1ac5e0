/* Reads a rule set from a parsed file, for a program that goes on to read the file's other sections itself.
 *
 * A rule set is a typed value. It copies what it needs from `rules` and `memory`, and holds none of the node's own
 * settings: listeners, secrets, `redis` and `state_file`. Only functions that read settings see the YAML tree. */
#pragma once

#include "rules/config/rule.h"

/* The document may be freed afterwards. Returns: 0, or with *error set: -EINVAL or -ENOMEM. */
int ps_rules_read(const struct yaml_node *root, struct penstock_rules **rules, struct penstock_error *error);

/* A rule as it is written. ps_rules_read must have accepted `root`. */
const struct yaml_node *ps_rule_yaml(const struct yaml_node *root, size_t index);

/* Returns: that rule's `on_refuse: {upstream: ...}`, which only the gateway can read, or NULL. */
const struct yaml_node *ps_rule_fallback_yaml(const struct yaml_node *root, size_t index);

/* The public calls of penstock/redis.h are given nothing but a rule set, so penstock_rules_load and
 * penstock_rules_parse attach a copy of the `redis` section to it. This is only for a set that they made.
 * Returns: a root that holds no other section. */
const struct yaml_node *ps_rules_kept_root(const struct penstock_rules *rules);
