/* The answers that the gateway gives in place of an upstream's. */
#include "server/gateway/limit_fields.h"
#include "server/gateway/passage.h"
#include "server/gateway/refusal.h"
#include "server/http/problem.h"
#include "server/room/reply.h"

static struct buffer *respond(struct passage *passage, unsigned status)
{
	struct buffer *out = exchange_respond(&passage->exchange, status, TEXT(""));
	passage->stage = PASSAGE_ANSWERED;
	if (passage->has_answer)
		limit_fields_write(out, &passage->job.answer, passage->gateway->shared.settings->limit_headers);
	cors_write(passage->gateway->shared.cors, &passage->exchange.request, NULL, out);
	return out;
}

void answer_preflight(struct passage *passage)
{
	respond(passage, 204);
	exchange_send(&passage->exchange, TEXT(""), TEXT(""));
}

void answer_error(struct passage *passage, unsigned status, const char *detail)
{
	struct buffer *out = respond(passage, status);
	buffer_append(out, jwt_error_fields(status));
	exchange_send_problem(&passage->exchange, &(struct problem){ .detail = detail });
}

void answer_refusal(struct passage *passage)
{
	struct gateway *gateway = passage->gateway;
	const struct penstock_answer *answer = &passage->job.answer;
	struct exchange *exchange = &passage->exchange;
	struct refusal_memo *memo = &gateway->refusal;
	if (refusal_memo_update(memo, answer, gateway->shared.settings->limit_headers,
	                        http_wants_page(&exchange->request))) {
		struct buffer *out = exchange_respond_with(exchange, memo->status, buffer_text(&memo->head));
		passage->stage = PASSAGE_ANSWERED;
		if (gateway->shared.cors)
			cors_write(gateway->shared.cors, &exchange->request, NULL, out);
		exchange_send(exchange, TEXT(""), buffer_text(&memo->body));
		return;
	}
	respond(passage, refusal_status(answer));
	if (answer->place)
		room_reply(exchange, answer, gateway->shared.settings->listen.tls, &gateway->scratch);
	else
		refusal_send(exchange, answer, &gateway->scratch);
}
