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
	if (cache->status && !has_changed)
		return true;
	buffer_clear(&cache->head);
	buffer_clear(&cache->body);
	http_write_status_line(&cache->head, refusal_status(answer), TEXT(""));
	limit_fields_write(&cache->head, answer, headers);
	refusal_write(&cache->head, &cache->body, answer, is_page);
	cache->status = cache->head.failed || cache->body.failed ? 0 : refusal_status(answer);
	return cache->status;
}

void refusal_cache_free(struct refusal_cache *cache)
{
	ps_buffer_free(&cache->head);
	ps_buffer_free(&cache->body);
}
