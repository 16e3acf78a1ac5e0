/* Turns the replies of a request's calls into its response. */
#include "http/problem.h"
#include "server/frontend/limit_fields.h"
#include "server/service/api/request.h"
#include "server/service/common/numbers.h"
#include "util/json_writer.h"

static void write_amount(struct json_writer *json, const char *name, struct penstock_amount amount)
{
	if (amount.units != PENSTOCK_UNLIMITED)
		append_amount(json_write_raw(json, name), amount);
	else
		json_write_null(json, name);
}

static void write_details(struct json_writer *json, const struct call_reply *reply)
{
	json_write_open(json, "rules", '[');
	for (size_t i = 0; i < reply->detail_count; i++) {
		const struct rule_detail *detail = &reply->details[i];
		json_write_open(json, NULL, '{');
		json_write_token(json, "rule", detail->rule->name);
		json_write_token(json, "verdict", penstock_verdict_name(detail->verdict));
		write_amount(json, "limit", detail->limit);
		write_amount(json, "remaining", detail->remaining);
		if (detail->rule->shadow)
			json_write_bool(json, "shadow", true);
		json_write_close(json, '}');
	}
	json_write_close(json, ']');
}

static void write_decision(struct json_writer *json, const struct call *call)
{
	const struct call_reply *reply = &call->reply;
	json_write_open(json, NULL, '{');
	json_write_token(json, "verdict", penstock_verdict_name(reply->verdict));
	json_write_token(json, "rule", reply->rule);
	append_seconds(json_write_raw(json, "wait"), reply->wait_ns);
	if (reply->retry_after_ns)
		append_seconds(json_write_raw(json, "retry_after"), reply->retry_after_ns);
	else
		json_write_null(json, "retry_after");
	write_amount(json, "remaining", reply->remaining);
	if (reply->receipt)
		json_write_token(json, "receipt", reply->receipt);
	if (call->wants_details)
		write_details(json, reply);
	json_write_close(json, '}');
}

static void write_error(struct json_writer *json, const struct call *call)
{
	json_write_open(json, NULL, '{');
	json_write_unsigned(json, "status", call->reply.status);
	json_write_string(json, "detail", call->reply.problem);
	json_write_close(json, '}');
}

static void compose_batch(struct api_request *request, struct json_writer *json)
{
	json_write_open(json, NULL, '[');
	LIST_FOR_EACH (struct call, call, &request->calls, link)
		(call->reply.status ? write_error : write_decision)(json, call);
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
	write_decision(json, call);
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
		struct http_fields *fields = exchange_respond(exchange, call->reply.status);
		if (call->reply.status == REPLY_FAILED)
			http_fields_add_number(fields, TEXT("Retry-After"), 1);
		exchange_send_problem(exchange, &(struct problem){ .detail = call->reply.problem });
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
