/* The names of the rate algorithms. */
#pragma once

#define ALGORITHM_COUNT 4

/* As a rule file spells them, from PENSTOCK_TOKEN_BUCKET on, and then NULL. */
extern const char *const ps_algorithm_names[ALGORITHM_COUNT + 1];
