/* The latest of the usual refusals, as text. A flood gets the same one for a second at a time. */
#pragma once

#include "penstock/rules.h"
#include "util/buffer.h"

#define CACHE_OUTCOMES_MAX 8

/* Zeroed, it is empty. It serves one set of rules. */
struct refusal_cache {
	struct buffer head; /* the status line and the fields, but for the date and the framing */
	struct buffer body;
	unsigned status; /* 0 while it is empty */

	/* All that the text depends on. */
	const struct penstock_rule *rule;
	enum penstock_verdict verdict;
	bool is_page;
	uint64_t retry_after_s;
	size_t outcome_count;
	struct cached_outcome {
		const struct penstock_rule *rule;
		uint64_t count, capacity, remaining, cost, refill_s, retry_after_s;
		int64_t period_ns;
	} outcomes[CACHE_OUTCOMES_MAX];
};

/* Makes it that of this answer. headers: as for limit_fields_write().
 * Returns: false if this is no usual refusal, or memory is short. */
bool refusal_cache_update(struct refusal_cache *cache, const struct penstock_answer *answer, unsigned headers,
                          bool is_page);
void refusal_cache_free(struct refusal_cache *cache);
