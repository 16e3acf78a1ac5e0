/* Describes rules in plain words, for `penstock check`. */
#pragma once

#include "rules/config/rule_set.h"

/* Prints a paragraph for each rule on stdout. Conditions and keys are quoted as they are written under `root`. */
void describe_rules(const struct penstock_rules *rules, const struct yaml_node *root);
