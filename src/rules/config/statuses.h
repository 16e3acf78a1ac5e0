/* A set of HTTP statuses, written as one or a list of such as 401 and 5xx. */
#pragma once

#include "rules/yaml/document.h"

#define STATUS_END 600

struct statuses {
	uint64_t bits[STATUS_END / 64 + 1];
};

static inline void statuses_add(struct statuses *set, unsigned status)
{
	set->bits[status / 64] |= UINT64_C(1) << status % 64;
}

static inline bool statuses_have(const struct statuses *set, unsigned status)
{
	return status < STATUS_END && set->bits[status / 64] >> status % 64 & 1;
}

/* Returns: whether the text is a status from 100 to 599. */
bool ps_parse_status(struct penstock_text text, unsigned *status);

/* Adds to the set. */
bool ps_yaml_statuses(const struct yaml_node *yaml, struct statuses *set, struct penstock_error *error);
