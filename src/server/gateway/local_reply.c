/* The responses that the gateway gives in place of an upstream's. */
#include "http/problem.h"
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

void local_reply_refusal(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	const struct penstock_answer *answer = &proxied->job.answer;
	struct exchange *exchange = &proxied->exchange;
	struct refusal_cache *cache = &gateway->refusal;
	if (refusal_cache_update(cache, answer, gateway->shared.settings->limit_headers,
	                         http_wants_page(&exchange->request))) {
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
