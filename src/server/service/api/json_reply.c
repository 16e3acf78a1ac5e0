#include "http/problem.h"
#include "server/frontend/limit_fields.h"
#include "server/service/api/request.h"
#include "server/service/common/numbers.h"

static void append_string(struct buffer *out, const char *text)
{
	buffer_append(out, TEXT("\""));
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			buffer_append(out, TEXT("\\"));
		buffer_append(out, (unsigned char)*text < ' ' ? TEXT(" ") : (struct penstock_text){ text, 1 });
	}
	buffer_append(out, TEXT("\""));
}

/* Rule names and receipts need no escaping. */
static void append_decision(struct buffer *out, const struct call_reply *reply)
{
	char receipt[RECEIPT_TEXT_SIZE];
	buffer_append(out, TEXT("{\"verdict\":\""));
	buffer_append(out, penstock_text(penstock_verdict_name(reply->verdict)));
	buffer_append(out, reply->rule ? TEXT("\",\"rule\":\"") : TEXT("\",\"rule\":null"));
	if (reply->rule) {
		buffer_append(out, penstock_text(reply->rule));
		buffer_append(out, TEXT("\""));
	}
	buffer_append(out, TEXT(",\"wait\":"));
	append_seconds(out, reply->wait_ns);
	buffer_append(out, TEXT(",\"retry_after\":"));
	if (reply->retry_after_ns)
		append_seconds(out, reply->retry_after_ns);
	else
		buffer_append(out, TEXT("null"));
	buffer_append(out, TEXT(",\"remaining\":"));
	if (reply->remaining.units != PENSTOCK_UNLIMITED)
		append_amount(out, reply->remaining);
	else
		buffer_append(out, TEXT("null"));
	if (reply->receipt.nonce) {
		buffer_append(out, TEXT(",\"receipt\":\""));
		buffer_append(out, penstock_text(ps_receipt_format(&reply->receipt, receipt)));
		buffer_append(out, TEXT("\""));
	}
	buffer_append(out, TEXT("}"));
}

static void append_error(struct buffer *out, const struct call_reply *reply)
{
	buffer_append(out, TEXT("{\"status\":"));
	ps_buffer_append_decimal(out, reply->status);
	buffer_append(out, TEXT(",\"detail\":"));
	append_string(out, reply->problem);
	buffer_append(out, TEXT("}"));
}

static void compose_batch(struct api_request *request, struct buffer *body)
{
	buffer_append(body, TEXT("["));
	for (struct link *link = request->calls.next; link != &request->calls; link = link->next) {
		const struct call_reply *reply = &call_of(link)->reply;
		(reply->status ? append_error : append_decision)(body, reply);
		buffer_append(body, link->next == &request->calls ? TEXT("") : TEXT(","));
	}
	buffer_append(body, TEXT("]"));
	exchange_respond(&request->exchange, 200);
}

static void compose_decision(struct api_request *request, const struct call *call, struct buffer *body)
{
	const struct call_reply *reply = &call->reply;
	const unsigned status = reply->verdict == PENSTOCK_ALLOW         ? 200
	                        : reply->verdict == PENSTOCK_UNAVAILABLE ? 503
	                                                                 : 429;
	struct http_fields *fields = exchange_respond(&request->exchange, status);
	append_decision(body, reply);
	if (call->job.receipt)
		limit_fields_write(fields, &call->job.answer, context_of(request)->settings->limit_headers);
	if (reply->is_replayed)
		http_fields_add(fields, TEXT("Idempotent-Replayed"), TEXT("true"));
	if (reply->verdict == PENSTOCK_DENY || reply->verdict == PENSTOCK_UNAVAILABLE)
		http_fields_add_number(fields, TEXT("Retry-After"),
		                       seconds_rounded_up(later(reply->retry_after_ns, 1)));
}

void api_send_json_reply(struct api_request *request)
{
	struct exchange *exchange = &request->exchange;
	struct buffer *body = &request->api->scratch;
	const struct call *call = request->is_batch ? NULL : call_of(request->calls.next);
	if (call && call->reply.status >= REPLY_INVALID) {
		exchange_fail(exchange, call->reply.status, call->reply.problem);
		return;
	}
	if (call && call->reply.status) {
		exchange_respond(exchange, call->reply.status);
		exchange_send(exchange, TEXT(""), TEXT(""));
		return;
	}
	buffer_clear(body);
	if (call)
		compose_decision(request, call, body);
	else
		compose_batch(request, body);
	buffer_append(body, TEXT("\n"));
	exchange_send_buffer(exchange, TEXT("application/json"), body);
}
