/* Describes rules in plain words, for `penstock check`. */
#pragma once

#include "penstock/rules.h"

/* Print a paragraph for each rule on stdout. */
void describe_rules(const struct penstock_rules *rules);
