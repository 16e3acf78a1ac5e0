/* Says on the standard output, in plain words, what a rule set allows. `yaml` is the rule as it is written, from which
 * conditions and lists are quoted. */
#pragma once

#include "cli/common/format.h"
#include "rules/config/rule_set.h"

#define LISTED_MAX 5

/* Prints a paragraph for each rule. */
void describe_rules(const struct penstock_rules *rules, const struct yaml_node *root);

/* Each of these prints whole, indented lines. */
void describe_limit(const struct rule *rule);
void describe_table(const struct penstock_rules *rules, const struct rule *rule, const struct limit_table *table,
                    const struct yaml_node *map);
void describe_guard(const struct rule *rule, const struct yaml_node *yaml);
void describe_room(const struct rule *rule, const struct yaml_node *yaml);

/* ---- warnings.c ---- */

void warn_about_rule(const struct penstock_rules *rules, const struct rule *rule, const struct yaml_node *root);

/* For a file that says `unmatched: refuse`. */
void warn_about_unmatched(const struct penstock_rules *rules);

/* ---- words.c ---- */

struct short_text duration_words(int64_t ns);
struct short_text date_words(int64_t unix_ns);

/* `text` is from the rule file, so its control characters are hidden. */
void quote_text(const char *before, const char *text);

/* One value or a list of them, up to LISTED_MAX. */
void quote_list(const struct yaml_node *node, const char *last_separator);

/* The requests that a map's `match` and `unless` select. */
void quote_selector(const struct yaml_node *map);
