/* The names of the rate algorithms. */
#pragma once

#include "penstock/limit.h"

#define ALGORITHM_COUNT 4

/* As a rule file spells them, from PENSTOCK_TOKEN_BUCKET on, and then NULL. */
extern const char *const ps_algorithm_names[ALGORITHM_COUNT + 1];

/* A total is not among them, since a rule file does not choose it with `algorithm`. */
static inline const char *algorithm_name(enum penstock_algorithm algorithm)
{
	return algorithm == PENSTOCK_TOTAL ? "total" : ps_algorithm_names[algorithm - PENSTOCK_TOKEN_BUCKET];
}
