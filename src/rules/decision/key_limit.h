/* The limit of one request's key, where that is not in its rule's list: see rules/config/own_limit.h. It lives as long
 * as the job. Private to src/rules. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "rules/config/rule.h"

/* What a request says of its key's limit. Start zeroed. */
struct key_terms {
	bool has_count, has_billing_day;
	uint64_t count;
	int64_t billing_day; /* counted from 1970 */
};

struct key_limit {
	struct penstock_limit limit;
	struct key_terms terms;
	struct own_limit local; /* the same, for a keyed limiter */
};

/* Returns: rule->limits[index] under these terms; NULL if they change nothing, or if the arena is exhausted. */
struct key_limit *ps_key_limit_new(const struct rule *rule, uint32_t index, const struct key_terms *terms,
                                   struct arena *arena);
