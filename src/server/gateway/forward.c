/* Both heads are written afresh and both bodies framed afresh, so that the two sides cannot read one message
 * differently. */
#include "server/gateway/limit_fields.h"
#include "server/gateway/passage.h"
#include "util/clock.h"

#define CLIENT_SUBJECT TEXT("X-Client-Subject")

static const struct client stranger = { .vouched = false };

static struct passage *caller_of(struct http_call *call)
{
	return CONTAINER_OF(call, struct passage, call);
}

void forward_response_head(struct passage *passage, const struct http_head *response)
{
	struct exchange *exchange = &passage->exchange;
	const bool is_fallback = passage->job.answer.verdict != PENSTOCK_ALLOW;
	struct buffer *out = exchange_respond(exchange, response->status, response->reason);
	for (size_t i = 0; i < response->field_count; i++)
		if (!http_field_is_hop_by_hop(&response->fields[i]))
			http_write_field(out, response->fields[i].name, response->fields[i].value);
	exchange->progress.has_date = http_head_has(response, FIELD_DATE);
	if (is_fallback) /* or a cache would go on showing the stand-in in place of the real page */
		buffer_append(out, TEXT("Cache-Control: no-store\r\n"));
	limit_fields_write(out, &passage->job.answer, passage->gateway->shared.settings->limit_headers);
	cors_write(passage->gateway->shared.cors, &exchange->request, response, out);
	if (response->status == 101)
		exchange_start_tunnel(exchange);
	else
		exchange_start_body(exchange, response->body_length);

	if (passage->call.progress.is_stream)
		passage_begin_stream(passage);
}

static void on_head(struct http_call *call, const struct http_head *response)
{
	struct passage *passage = caller_of(call);
	outcome_note_head(passage, response->status);
	if (!retry_holds_head(passage, response))
		forward_response_head(passage, response);
}

static void on_body(struct http_call *call, struct penstock_text data)
{
	struct exchange *exchange = &caller_of(call)->exchange;
	if (retry_holds_body(caller_of(call), data))
		return;
	exchange_write(exchange, data);
	if (exchange_is_congested(exchange))
		http_call_pause(call, true);
}

static void on_trailers(struct http_call *call, struct penstock_text lines)
{
	struct passage *passage = caller_of(call);
	if (!retry_holds_trailers(passage, lines))
		exchange_end(&passage->exchange, lines);
}

static void on_drained(struct http_call *call)
{
	exchange_read_body(&caller_of(call)->exchange, true);
}

static void on_end(struct http_call *call)
{
	struct passage *passage = caller_of(call);
	outcome_report(passage, 0);
	if (retry_after_response(passage))
		return;
	if (!passage->exchange.progress.has_ended)
		exchange_end(&passage->exchange, TEXT(""));
	passage_release(passage);
}

/* The upstream was not asked, so the charge goes back and no breaker hears of it. Closing frees a descriptor. */
static void turn_away(struct passage *passage)
{
	passage->exchange.request.keeps_alive = false;
	passage->has_answer = false;
	penstock_cancel(&passage->job);
	answer_error(passage, 503, "The gateway has too many connections open.");
}

static void on_failed(struct http_call *call, unsigned status)
{
	struct passage *passage = caller_of(call);
	if (call->progress.was_crowded_out) {
		turn_away(passage);
		return;
	}
	outcome_report(passage, status);
	if (retry_after_failure(passage, status))
		return;
	if (passage->exchange.progress.status)
		exchange_abort(&passage->exchange);
	else if (passage->job.answer.verdict != PENSTOCK_ALLOW)
		answer_refusal(passage);
	else
		answer_upstream_failure(passage, status);
	passage_release(passage);
}

void answer_upstream_failure(struct passage *passage, unsigned status)
{
	answer_error(passage, status,
	             status == 504 ? "The server behind this gateway did not answer in time."
	                           : "The server behind this gateway could not be reached, or gave no valid answer.");
}

/* Some servers route by these in place of the target. */
static bool replaces_target(struct penstock_text name)
{
	return text_equal_any_case(name, TEXT("X-Original-URL")) || text_equal_any_case(name, TEXT("X-Rewrite-URL"));
}

/* Whether the field tells something about the client that only the gateway or a trusted proxy may. */
static bool is_hidden(const struct client *client, const struct listen_settings *listen, struct penstock_text name)
{
	if (text_equal_any_case(name, CLIENT_SUBJECT))
		return !client->vouched || listen->tls;
	return client_hides_field(client, &listen->clients, name) ||
	       (!client->vouched && (text_starts_any_case(name, TEXT("X-Forwarded-")) || replaces_target(name)));
}

static inline bool is_hidden_in_any_spelling(const struct passage *passage, const struct client *client,
                                             struct penstock_text name)
{
	const struct listen_settings *listen = &passage->gateway->shared.settings->listen;
	char dashed[64];
	if (!client_may_be_told_by(&listen->clients, name))
		return false;
	if (name.length > sizeof(dashed) || !memchr(name.bytes, '_', name.length))
		return is_hidden(client, listen, name);
	/* Many servers read _ as -, but a proxy passes that spelling on as the client sent it. */
	for (size_t i = 0; i < name.length; i++)
		dashed[i] = (char)(name.bytes[i] == '_' ? '-' : name.bytes[i]);
	return is_hidden(&stranger, listen, (struct penstock_text){ dashed, name.length });
}

static bool belongs_in_head(const struct passage *passage, struct penstock_text name)
{
	static const char *const names[] = { "Authorization",    "Content-Encoding", "Content-Length",
		                             "Content-Type",     "Cookie",           "Host",
		                             "Transfer-Encoding" };
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (http_names_match(name, penstock_text(names[i])))
			return true;
	return is_hidden_in_any_spelling(passage, &stranger, name) ||
	       attribute_plan_reads_field(&passage->gateway->shared.settings->attributes, name);
}

bool forward_allows_trailers(const struct passage *passage)
{
	for (struct penstock_text lines = buffer_text(&passage->exchange.request.trailers); lines.length;) {
		struct penstock_text line = text_cut(&lines, '\n');
		if (belongs_in_head(passage, text_cut(&line, ':')))
			return false;
	}
	return true;
}

void forward_cut_off(struct passage *passage, const char *problem)
{
	http_call_cancel(&passage->call);
	if (passage->exchange.progress.status)
		exchange_abort(&passage->exchange);
	else
		answer_error(passage, 400, problem);
}

static void write_unless_vouched(struct buffer *out, const struct exchange *exchange, struct penstock_text name,
                                 struct penstock_text value)
{
	if (value.length && !(exchange->client.vouched && http_head_find(&exchange->request, name, NULL)))
		http_write_field(out, name, value);
}

static struct penstock_text upstream_host(const struct passage *passage)
{
	if (passage->upstream->host.length)
		return passage->upstream->host;
	const struct penstock_text asked = passage->exchange.request.host;
	return asked.length ? asked : passage->upstream->origins->authority;
}

static void write_request_fields(const struct passage *passage, struct buffer *out)
{
	const struct exchange *exchange = &passage->exchange;
	const struct http_head *request = &exchange->request;
	http_write_field(out, TEXT("Host"), upstream_host(passage));
	for (size_t i = 0; i < request->field_count; i++) {
		const struct http_field *field = &request->fields[i];
		if (field->kind == FIELD_HOST || field->kind == FIELD_EXPECT || http_field_is_hop_by_hop(field))
			continue;
		if (field->kind != FIELD_OTHER || !is_hidden_in_any_spelling(passage, &exchange->client, field->name))
			http_write_field(out, field->name, field->value);
	}
	client_write_chain(&exchange->client, exchange->peer, request, out);
	write_unless_vouched(out, exchange, TEXT("X-Forwarded-Proto"),
	                     passage->gateway->shared.settings->listen.tls ? TEXT("https") : TEXT("http"));
	write_unless_vouched(out, exchange, TEXT("X-Forwarded-Host"), request->host);
	if (exchange->certificate)
		http_write_field(out, CLIENT_SUBJECT, penstock_text(exchange->certificate));
}

static void start_request_body(struct passage *passage)
{
	const struct http_head *request = &passage->exchange.request;
	const bool is_sized = passage->has_whole_body && !request->trailers.length;
	http_call_start_body(&passage->call, is_sized ? (int64_t)passage->body.length : request->body_length);
	http_call_write(&passage->call, buffer_text(&passage->body));
	if (!passage->retrying.progress.keeps_body)
		intake_release_body(passage);
	if (passage->has_whole_body)
		http_call_end(&passage->call, buffer_text(&request->trailers));
	else
		exchange_read_body(&passage->exchange, !http_call_is_congested(&passage->call));
}

/* Returns: a text that lasts until the gateway's scratch space is next used. It is empty if memory is short. */
static struct penstock_text upstream_target(const struct passage *passage)
{
	struct buffer *scratch = &passage->gateway->scratch;
	if (passage->shape == TARGET_PLAIN)
		return passage->exchange.request.target;
	buffer_clear(scratch);
	target_write_resolved(scratch, passage->exchange.request.target);
	return scratch->failed ? TEXT("") : buffer_text(scratch);
}

void forward_start(struct passage *passage)
{
	static const struct http_call_events events = { on_head, on_body, on_trailers, on_drained, on_end, on_failed };
	struct gateway *gateway = passage->gateway;
	const struct http_head *request = &passage->exchange.request;
	struct http_pool *pool = &gateway->pools[passage->upstream - gateway->shared.settings->upstreams];
	passage->stage = PASSAGE_FORWARDED;
	if (gateway->shared.access_log)
		passage->record.started_ns = system_unix_ns();

	const struct penstock_text target = upstream_target(passage);
	struct buffer *out = http_call_start(&passage->call, &gateway->client, pool, &events, request->method, target);
	out->failed |= !target.length;
	passage->call.progress.seats = seat_count(&passage->exchange.peer->seat);
	write_request_fields(passage, out);
	retry_begin_attempt(passage);
	passage->outcome = (struct outcome){ 0 };
	outcome_start_clock(passage);
	if (http_wants_websocket(request))
		http_call_ask_for_websocket(&passage->call);
	else if (request->body_length || http_head_has(request, FIELD_CONTENT_LENGTH))
		start_request_body(passage);
	else
		http_call_send_without_body(&passage->call);
}

void forward_body(struct passage *passage, struct penstock_text data)
{
	http_call_write(&passage->call, data);
	retry_keep_body(passage, data);
	if (http_call_is_congested(&passage->call))
		exchange_read_body(&passage->exchange, false);
}
