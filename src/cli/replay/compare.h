/* --compare: runs one rule, on its own, under each of the four algorithms. */
#pragma once

#include <stdio.h>

#include "cli/replay/timeline.h"
#include "penstock/rules.h"

struct comparison;

/* name: NULL if the file has only one rule with a rate. `timeline` gets a plot for each algorithm.
 * Any failure is printed. Returns: an exit_status. */
int comparison_new(const struct penstock_rules *rules, const char *name, struct timeline *timeline,
                   struct comparison **comparison);
void comparison_free(struct comparison *comparison);

void comparison_add(struct comparison *comparison, int64_t time_ns, const struct penstock_answer *answer);

void comparison_print(FILE *out, const struct comparison *comparison);
