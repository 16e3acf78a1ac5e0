/* The responses that the gateway gives in place of an upstream's. */
#include "http/problem.h"
#include "rules/config/refusal.h"
#include "server/frontend/limit_fields.h"
#include "server/frontend/refusal.h"
#include "server/frontend/room_reply.h"
#include "server/gateway/request.h"

static struct http_fields *respond(struct proxied_request *proxied, unsigned status)
{
	struct http_fields *fields = exchange_respond(&proxied->exchange, status);
	if (proxied->has_answer)
		limit_fields_write(fields, &proxied->job.answer, proxied->gateway->shared.settings->limit_headers);
	cors_write(proxied->gateway->shared.cors, &proxied->exchange.request, NULL, fields);
	return fields;
}

void local_reply_preflight(struct proxied_request *proxied)
{
	respond(proxied, 204);
	exchange_send(&proxied->exchange, TEXT(""), TEXT(""));
}

void local_reply_error(struct proxied_request *proxied, unsigned status, const char *detail)
{
	jwt_error_fields(status, respond(proxied, status));
	exchange_send_problem(&proxied->exchange, &(struct problem){ .detail = detail });
}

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

/* Makes the cached response the refusal for this answer.
 * Returns: false if the answer does not get the default refusal, or memory is short. */
static bool update_cache(struct refusal_cache *cache, const struct penstock_answer *answer, unsigned headers,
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

void local_reply_refusal(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	const struct penstock_answer *answer = &proxied->job.answer;
	struct exchange *exchange = &proxied->exchange;
	struct refusal_cache *cache = &gateway->refusal;
	if (update_cache(cache, answer, gateway->shared.settings->limit_headers, http_wants_page(&exchange->request))) {
		struct http_fields *fields = exchange_respond_cached(exchange, &cache->response);
		if (gateway->shared.cors)
			cors_write(gateway->shared.cors, &exchange->request, NULL, fields);
		exchange_send(exchange, TEXT(""), buffer_text(&cache->response.body));
		return;
	}
	respond(proxied, refusal_status(answer));
	if (answer->place)
		room_reply(exchange, answer, gateway->shared.settings->listen.tls);
	else
		refusal_send(exchange, answer);
}
