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
	if (proxied_has_room(proxied))
		forward_room_fields(proxied, fields, NULL);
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
	refusal_send_error(&proxied->exchange, detail, proxied->gateway->shared.pages, &proxied->exchange.request);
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

static bool note_page(struct refusal_cache *cache, const struct penstock_answer *answer, const struct pages *pages,
                      const struct http_head *request)
{
	if (!http_wants_page(request))
		return CHANGE(cache->language, NULL);
	const struct language *language = pages_language(pages, request);
	const int64_t due_minute = page_due_minute(answer->retry_after_ns);
	return CHANGE(cache->language, language) + CHANGE(cache->due_minute, due_minute) +
	       CHANGE(cache->is_form, !http_method_is_safe(request->method));
}

/* Makes the cached response the refusal for this request.
 * Returns: false if the request does not get the default refusal, or memory is short. */
static bool update_cache(struct refusal_cache *cache, const struct proxied_request *proxied)
{
	const struct penstock_answer *answer = &proxied->job.answer;
	const struct gateway_shared *shared = &proxied->gateway->shared;
	const struct http_head *request = &proxied->exchange.request;
	if (proxied_has_room(proxied) || answer->outcome_count > CACHE_OUTCOMES_MAX || ps_rule_refusal(answer->rule))
		return false;
	bool has_changed = CHANGE(cache->rule, answer->rule) + CHANGE(cache->verdict, answer->verdict) +
	                   note_page(cache, answer, shared->pages, request) +
	                   CHANGE(cache->outcome_count, answer->outcome_count) +
	                   CHANGE(cache->retry_after_s, seconds_rounded_up(answer->retry_after_ns));
	for (size_t i = 0; i < answer->outcome_count; i++)
		has_changed |= note_outcome(&cache->outcomes[i], &answer->outcomes[i]);
	struct http_cached_response *response = &cache->response;
	if (response->status && !has_changed)
		return true;
	http_cached_response_clear(response);
	limit_fields_write(&response->fields, answer, shared->settings->limit_headers);
	refusal_write(&response->fields, &response->body, answer, shared->pages, request);
	if (!response->fields.values.failed && !response->body.failed)
		response->status = refusal_status(answer);
	return response->status;
}

void local_reply_refusal(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	struct exchange *exchange = &proxied->exchange;
	struct refusal_cache *cache = &gateway->refusal;
	if (update_cache(cache, proxied)) {
		struct http_fields *fields = exchange_respond_cached(exchange, &cache->response);
		if (gateway->shared.cors)
			cors_write(gateway->shared.cors, &exchange->request, NULL, fields);
		exchange_send(exchange, TEXT(""), buffer_text(&cache->response.body));
		return;
	}
	respond(proxied, refusal_status(&proxied->job.answer));
	refusal_send(exchange, &proxied->job.answer, gateway->shared.pages, &exchange->request);
}

void local_reply_room(struct proxied_request *proxied, bool was_sent)
{
	respond(proxied, room_reply_status(&proxied->job.answer));
	room_reply(&proxied->exchange, &proxied->job, proxied->gateway->shared.pages, &proxied->exchange.request,
	           was_sent);
}
