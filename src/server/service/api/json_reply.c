/* Turns the replies of a request's calls into its response. */
#include "http/problem.h"
#include "server/frontend/limit_fields.h"
#include "server/service/api/request.h"
#include "server/service/common/numbers.h"
#include "util/json_writer.h"

/* For verdicts, rule names and receipts, which need no escaping. NULL is written as null. */
static inline void write_plain(struct json_writer *json, const char *name, const char *value)
{
	if (!value) {
		json_write_null(json, name);
		return;
	}
	struct buffer *out = json_write_raw(json, name);
	buffer_append(out, TEXT("\""));
	buffer_append(out, penstock_text(value));
	buffer_append(out, TEXT("\""));
}

static void write_decision(struct json_writer *json, const struct call_reply *reply)
{
	char receipt[RECEIPT_TEXT_SIZE];
	json_write_open(json, NULL, '{');
	write_plain(json, "verdict", penstock_verdict_name(reply->verdict));
	write_plain(json, "rule", reply->rule);
	append_seconds(json_write_raw(json, "wait"), reply->wait_ns);
	if (reply->retry_after_ns)
		append_seconds(json_write_raw(json, "retry_after"), reply->retry_after_ns);
	else
		json_write_null(json, "retry_after");
	if (reply->remaining.units != PENSTOCK_UNLIMITED)
		append_amount(json_write_raw(json, "remaining"), reply->remaining);
	else
		json_write_null(json, "remaining");
	if (reply->receipt.nonce)
		write_plain(json, "receipt", ps_receipt_format(&reply->receipt, receipt));
	json_write_close(json, '}');
}

static void write_error(struct json_writer *json, const struct call_reply *reply)
{
	json_write_open(json, NULL, '{');
	json_write_unsigned(json, "status", reply->status);
	json_write_string(json, "detail", reply->problem);
	json_write_close(json, '}');
}

static void compose_batch(struct api_request *request, struct json_writer *json)
{
	json_write_open(json, NULL, '[');
	LIST_FOR_EACH (struct call, call, &request->calls, link)
		(call->reply.status ? write_error : write_decision)(json, &call->reply);
	json_write_close(json, ']');
	exchange_respond(&request->exchange, 200);
}

static void compose_decision(struct api_request *request, const struct call *call, struct json_writer *json)
{
	const struct call_reply *reply = &call->reply;
	const unsigned status = reply->verdict == PENSTOCK_ALLOW         ? 200
	                        : reply->verdict == PENSTOCK_UNAVAILABLE ? 503
	                                                                 : 429;
	struct http_fields *fields = exchange_respond(&request->exchange, status);
	write_decision(json, reply);
	if (call->job.receipt) /* a replayed reply has no answer of the engine's */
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
	struct json_writer json = { .out = exchange_scratch(exchange) };
	if (call)
		compose_decision(request, call, &json);
	else
		compose_batch(request, &json);
	buffer_append(json.out, TEXT("\n"));
	exchange_send_buffer(exchange, TEXT("application/json"), json.out);
}
