/* The answers that the gateway gives in place of an upstream's. */
#include "http/problem.h"
#include "server/frontend/limit_fields.h"
#include "server/frontend/refusal.h"
#include "server/frontend/room_reply.h"
#include "server/gateway/request.h"

static struct buffer *respond(struct proxied_request *proxied, unsigned status)
{
	struct buffer *out = exchange_respond(&proxied->exchange, status, TEXT(""));
	proxied->stage = PROXIED_REPLIED;
	if (proxied->has_answer)
		limit_fields_write(out, &proxied->job.answer, proxied->gateway->shared.settings->limit_headers);
	cors_write(proxied->gateway->shared.cors, &proxied->exchange.request, NULL, out);
	return out;
}

void local_reply_preflight(struct proxied_request *proxied)
{
	respond(proxied, 204);
	exchange_send(&proxied->exchange, TEXT(""), TEXT(""));
}

void local_reply_error(struct proxied_request *proxied, unsigned status, const char *detail)
{
	struct buffer *out = respond(proxied, status);
	buffer_append(out, jwt_error_fields(status));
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
		struct buffer *out = exchange_respond_with(exchange, cache->status, buffer_text(&cache->head));
		proxied->stage = PROXIED_REPLIED;
		if (gateway->shared.cors)
			cors_write(gateway->shared.cors, &exchange->request, NULL, out);
		exchange_send(exchange, TEXT(""), buffer_text(&cache->body));
		return;
	}
	respond(proxied, refusal_status(answer));
	if (answer->place)
		room_reply(exchange, answer, gateway->shared.settings->listen.tls, &gateway->scratch);
	else
		refusal_send(exchange, answer, &gateway->scratch);
}
