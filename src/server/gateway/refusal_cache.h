/* A worker's latest default refusal, ready to send. A refusal gives its times in whole seconds, so a flood gets the
 * same one for a second at a time. */
#pragma once

#include "http/exchange.h"
#include "penstock/rules.h"

#define CACHE_OUTCOMES_MAX 8

/* Zeroed, it is empty. It serves one set of rules. */
struct refusal_cache {
	struct http_cached_response response; /* its status is 0 while the cache is empty */

	/* All that the response depends on. */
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

/* Makes `response` the refusal for this answer. headers: as for limit_fields_write().
 * Returns: false if the answer does not get the default refusal, or memory is short. */
bool refusal_cache_update(struct refusal_cache *cache, const struct penstock_answer *answer, unsigned headers,
                          bool is_page);
