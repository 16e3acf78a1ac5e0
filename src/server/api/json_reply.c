#include "server/api/inquiry.h"
#include "server/gateway/limit_fields.h"
#include "server/http/problem.h"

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
static void append_decision(struct buffer *out, const struct reply *reply)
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
		buffer_append(out, penstock_text(receipt_format(&reply->receipt, receipt)));
		buffer_append(out, TEXT("\""));
	}
	buffer_append(out, TEXT("}"));
}

static void append_error(struct buffer *out, const struct reply *reply)
{
	buffer_append(out, TEXT("{\"status\":"));
	ps_buffer_append_decimal(out, reply->status);
	buffer_append(out, TEXT(",\"detail\":"));
	append_string(out, reply->problem);
	buffer_append(out, TEXT("}"));
}

static void compose_batch(struct inquiry *inquiry, struct buffer *body)
{
	buffer_append(body, TEXT("["));
	for (struct link *link = inquiry->calls.next; link != &inquiry->calls; link = link->next) {
		const struct reply *reply = &call_of(link)->reply;
		(reply->status ? append_error : append_decision)(body, reply);
		buffer_append(body, link->next == &inquiry->calls ? TEXT("") : TEXT(","));
	}
	buffer_append(body, TEXT("]"));
	exchange_respond(&inquiry->exchange, 200, TEXT(""));
}

static void compose_decision(struct inquiry *inquiry, const struct call *call, struct buffer *body)
{
	const struct reply *reply = &call->reply;
	const unsigned status = reply->verdict == PENSTOCK_ALLOW         ? 200
	                        : reply->verdict == PENSTOCK_UNAVAILABLE ? 503
	                                                                 : 429;
	struct buffer *out = exchange_respond(&inquiry->exchange, status, TEXT(""));
	append_decision(body, reply);
	if (call->job.receipt)
		limit_fields_write(out, &call->job.answer, tenure_of(inquiry)->settings->limit_headers);
	if (reply->is_repeat)
		buffer_append(out, TEXT("Idempotent-Replayed: true\r\n"));
	if (reply->verdict == PENSTOCK_DENY || reply->verdict == PENSTOCK_UNAVAILABLE)
		http_write_number(out, TEXT("Retry-After"), seconds_rounded_up(later(reply->retry_after_ns, 1)));
}

void json_reply_send(struct inquiry *inquiry)
{
	struct exchange *exchange = &inquiry->exchange;
	struct buffer *body = &inquiry->api->scratch;
	const struct call *call = inquiry->is_batch ? NULL : call_of(inquiry->calls.next);
	if (call && call->reply.status >= REPLY_INVALID) {
		exchange_fail(exchange, call->reply.status, call->reply.problem);
		return;
	}
	if (call && call->reply.status) {
		exchange_respond(exchange, call->reply.status, TEXT(""));
		exchange_send(exchange, TEXT(""), TEXT(""));
		return;
	}
	buffer_clear(body);
	if (call)
		compose_decision(inquiry, call, body);
	else
		compose_batch(inquiry, body);
	buffer_append(body, TEXT("\n"));
	exchange->output.failed |= body->failed;
	exchange_send(exchange, TEXT("application/json"), buffer_text(body));
}
