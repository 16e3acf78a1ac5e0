/* The CSV of --decisions, on stdout. No cell needs quotes: a rule's name holds no comma. */
#pragma once

#include "penstock/rules.h"

void decisions_print_header(void);
void decisions_print_row(uint64_t line, int64_t time_ns, const struct penstock_answer *answer);
