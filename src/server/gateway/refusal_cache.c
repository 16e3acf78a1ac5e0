#include "server/gateway/refusal_cache.h"

#include "rules/config/refusal.h"
#include "server/frontend/limit_fields.h"
#include "server/frontend/refusal.h"

/* Sets a field. Returns: 1 if that changed it, else 0. */
#define CHANGE(field, value) ((field) != (value) && ((field) = (value), true))

static bool note_outcome(struct cached_outcome *cached, const struct penstock_outcome *outcome)
{
	return CHANGE(cached->rule, outcome->rule) + CHANGE(cached->count, outcome->limit->count) +
	       CHANGE(cached->capacity, outcome->limit->capacity) +
	       CHANGE(cached->period_ns, outcome->limit->period_ns) +
	       CHANGE(cached->remaining, outcome->decision.remaining) + CHANGE(cached->cost, outcome->cost) +
	       CHANGE(cached->refill_s, seconds_rounded_up(outcome->refill_ns)) +
	       CHANGE(cached->retry_after_s, seconds_rounded_up(outcome->decision.retry_after_ns));
}

bool refusal_cache_update(struct refusal_cache *cache, const struct penstock_answer *answer, unsigned headers,
                          bool is_page)
{
	if (answer->place || answer->outcome_count > CACHE_OUTCOMES_MAX ||
	    (answer->rule && ps_rule_refusal(answer->rule)))
		return false;
	bool has_changed = CHANGE(cache->rule, answer->rule) + CHANGE(cache->verdict, answer->verdict) +
	                   CHANGE(cache->is_page, is_page) + CHANGE(cache->outcome_count, answer->outcome_count) +
	                   CHANGE(cache->retry_after_s, seconds_rounded_up(answer->retry_after_ns));
	for (size_t i = 0; i < answer->outcome_count; i++)
		has_changed |= note_outcome(&cache->outcomes[i], &answer->outcomes[i]);
	struct http_cached_response *response = &cache->response;
	if (response->status && !has_changed)
		return true;
	http_cached_response_clear(response);
	limit_fields_write(&response->fields, answer, headers);
	refusal_write(&response->fields, &response->body, answer, is_page);
	if (!response->fields.values.failed && !response->body.failed)
		response->status = refusal_status(answer);
	return response->status;
}
