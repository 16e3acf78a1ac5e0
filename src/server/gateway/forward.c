/* Both heads are written afresh and both bodies framed afresh, so that the two sides cannot read one message
 * differently. */
#include "server/frontend/limit_fields.h"
#include "server/gateway/request.h"
#include "util/clock.h"

#define CLIENT_SUBJECT TEXT("X-Client-Subject")

static const struct client untrusted_client = { .vouched = false };

static struct proxied_request *proxied_of_upstream(struct upstream_request *outbound)
{
	return CONTAINER_OF(outbound, struct proxied_request, outbound);
}

void forward_response_head(struct proxied_request *proxied, const struct http_head *response)
{
	struct exchange *exchange = &proxied->exchange;
	const bool is_fallback = proxied->job.answer.verdict != PENSTOCK_ALLOW;
	struct http_fields *fields = exchange_respond_with_reason(exchange, response->status, response->reason);
	for (size_t i = 0; i < response->field_count; i++)
		if (!http_field_is_hop_by_hop(&response->fields[i]))
			http_fields_add(fields, response->fields[i].name, response->fields[i].value);
	exchange->progress.has_date = http_head_has(response, FIELD_DATE);
	if (is_fallback) /* or a cache would go on showing the stand-in in place of the real page */
		http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	limit_fields_write(fields, &proxied->job.answer, proxied->gateway->shared.settings->limit_headers);
	cors_write(proxied->gateway->shared.cors, &exchange->request, response, fields);
	if (response->status == 101)
		exchange_start_tunnel(exchange);
	else
		exchange_start_body(exchange, response->body_length);

	if (proxied->outbound.progress.is_stream)
		proxied_begin_stream(proxied);
}

static void on_head(struct upstream_request *outbound, const struct http_head *response)
{
	struct proxied_request *proxied = proxied_of_upstream(outbound);
	outcome_note_head(proxied, response->status);
	if (!retry_holds_head(proxied, response))
		forward_response_head(proxied, response);
}

static void on_body(struct upstream_request *outbound, struct penstock_text data)
{
	struct exchange *exchange = &proxied_of_upstream(outbound)->exchange;
	if (retry_holds_body(proxied_of_upstream(outbound), data))
		return;
	exchange_write(exchange, data);
	if (exchange_is_congested(exchange))
		upstream_request_pause(outbound, true);
}

static void on_trailers(struct upstream_request *outbound, const struct http_fields *trailers)
{
	struct proxied_request *proxied = proxied_of_upstream(outbound);
	if (!retry_holds_trailers(proxied, trailers))
		exchange_end(&proxied->exchange, trailers);
}

static void on_drained(struct upstream_request *outbound)
{
	exchange_read_body(&proxied_of_upstream(outbound)->exchange, true);
}

static void on_end(struct upstream_request *outbound)
{
	struct proxied_request *proxied = proxied_of_upstream(outbound);
	outcome_report(proxied, 0);
	if (retry_after_response(proxied))
		return;
	if (!proxied->exchange.progress.has_ended)
		exchange_end(&proxied->exchange, NULL);
	proxied_release(proxied);
}

/* The upstream was not asked, so the charge goes back and no breaker hears of it. Closing frees a descriptor. */
static void reject_for_lack_of_descriptors(struct proxied_request *proxied)
{
	proxied->exchange.request.keeps_alive = false;
	proxied->has_answer = false;
	penstock_cancel(&proxied->job);
	local_reply_error(proxied, 503, "The gateway has too many connections open.");
}

static void on_failed(struct upstream_request *outbound, unsigned status)
{
	struct proxied_request *proxied = proxied_of_upstream(outbound);
	if (outbound->progress.lacked_descriptor) {
		reject_for_lack_of_descriptors(proxied);
		return;
	}
	outcome_report(proxied, status);
	if (retry_after_failure(proxied, status))
		return;
	if (proxied->exchange.progress.status)
		exchange_abort(&proxied->exchange);
	else if (proxied->job.answer.verdict != PENSTOCK_ALLOW)
		local_reply_refusal(proxied);
	else
		local_reply_upstream_failure(proxied, status);
	proxied_release(proxied);
}

void local_reply_upstream_failure(struct proxied_request *proxied, unsigned status)
{
	local_reply_error(proxied, status,
	                  status == 504
	                          ? "The server behind this gateway did not answer in time."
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

static inline bool is_hidden_in_any_spelling(const struct proxied_request *proxied, const struct client *client,
                                             struct penstock_text name)
{
	const struct listen_settings *listen = &proxied->gateway->shared.settings->listen;
	char dashed[64];
	if (!may_be_forwarding_field(&listen->clients, name))
		return false;
	if (name.length > sizeof(dashed) || !memchr(name.bytes, '_', name.length))
		return is_hidden(client, listen, name);
	/* Many servers read _ as -, but a proxy passes that spelling on as the client sent it. */
	for (size_t i = 0; i < name.length; i++)
		dashed[i] = (char)(name.bytes[i] == '_' ? '-' : name.bytes[i]);
	return is_hidden(&untrusted_client, listen, (struct penstock_text){ dashed, name.length });
}

static bool belongs_in_head(const struct proxied_request *proxied, struct penstock_text name)
{
	static const char *const names[] = { "Authorization",    "Content-Encoding", "Content-Length",
		                             "Content-Type",     "Cookie",           "Host",
		                             "Transfer-Encoding" };
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (http_names_match(name, penstock_text(names[i])))
			return true;
	return is_hidden_in_any_spelling(proxied, &untrusted_client, name) ||
	       attribute_plan_reads_field(&proxied->gateway->shared.settings->attributes, name);
}

bool forward_allows_trailers(const struct proxied_request *proxied)
{
	const struct http_fields *trailers = &proxied->exchange.request.trailers;
	for (size_t i = 0; i < trailers->count; i++)
		if (belongs_in_head(proxied, trailers->items[i].name))
			return false;
	return true;
}

void forward_abort(struct proxied_request *proxied, const char *problem)
{
	upstream_request_cancel(&proxied->outbound);
	if (proxied->exchange.progress.status)
		exchange_abort(&proxied->exchange);
	else
		local_reply_error(proxied, 400, problem);
}

static void write_unless_vouched(struct http_fields *fields, const struct exchange *exchange, struct penstock_text name,
                                 struct penstock_text value)
{
	if (value.length && !(exchange->client.vouched && http_head_find(&exchange->request, name, NULL)))
		http_fields_add(fields, name, value);
}

static struct penstock_text upstream_host(const struct proxied_request *proxied)
{
	if (proxied->upstream->host.length)
		return proxied->upstream->host;
	const struct penstock_text asked = proxied->exchange.request.host;
	return asked.length ? asked : proxied->upstream->origins->authority;
}

static void write_request_fields(const struct proxied_request *proxied, struct http_fields *fields)
{
	const struct exchange *exchange = &proxied->exchange;
	const struct http_head *request = &exchange->request;
	http_fields_add(fields, TEXT("Host"), upstream_host(proxied));
	for (size_t i = 0; i < request->field_count; i++) {
		const struct http_field *field = &request->fields[i];
		if (field->kind == FIELD_HOST || field->kind == FIELD_EXPECT || http_field_is_hop_by_hop(field))
			continue;
		if (field->kind != FIELD_OTHER || !is_hidden_in_any_spelling(proxied, &exchange->client, field->name))
			http_fields_add(fields, field->name, field->value);
	}
	client_write_chain(&exchange->client, exchange->peer, request, fields);
	write_unless_vouched(fields, exchange, TEXT("X-Forwarded-Proto"),
	                     proxied->gateway->shared.settings->listen.tls ? TEXT("https") : TEXT("http"));
	write_unless_vouched(fields, exchange, TEXT("X-Forwarded-Host"), request->host);
	if (exchange->certificate)
		http_fields_add(fields, CLIENT_SUBJECT, penstock_text(exchange->certificate));
}

static void start_request_body(struct proxied_request *proxied)
{
	const struct http_head *request = &proxied->exchange.request;
	const bool is_sized = proxied->has_whole_body && !request->trailers.count;
	upstream_request_start_body(&proxied->outbound,
	                            is_sized ? (int64_t)proxied->body.length : request->body_length);
	upstream_request_write(&proxied->outbound, buffer_text(&proxied->body));
	if (!proxied->retries.progress.keeps_body)
		inspect_release_body(proxied);
	if (proxied->has_whole_body)
		upstream_request_end(&proxied->outbound, &request->trailers);
	else
		exchange_read_body(&proxied->exchange, !upstream_request_is_congested(&proxied->outbound));
}

/* Returns: a text that lasts until the gateway's scratch space is next used. It is empty if memory is short. */
static struct penstock_text upstream_target(const struct proxied_request *proxied)
{
	struct buffer *scratch = &proxied->gateway->scratch;
	if (proxied->shape == TARGET_PLAIN)
		return proxied->exchange.request.target;
	buffer_clear(scratch);
	target_write_resolved(scratch, proxied->exchange.request.target);
	return scratch->failed ? TEXT("") : buffer_text(scratch);
}

void forward_start(struct proxied_request *proxied)
{
	static const struct upstream_request_events events = { on_head,    on_body, on_trailers,
		                                               on_drained, on_end,  on_failed };
	struct gateway *gateway = proxied->gateway;
	const struct http_head *request = &proxied->exchange.request;
	struct upstream_pool *pool = &gateway->pools[proxied->upstream - gateway->shared.settings->upstreams];
	proxied->stage = PROXIED_FORWARDING;
	if (gateway->shared.access_log)
		proxied->record.started_ns = system_unix_ns();

	const struct penstock_text target = upstream_target(proxied);
	struct http_fields *fields =
	        upstream_request_start(&proxied->outbound, &gateway->client, pool, &events, request->method, target);
	fields->values.failed |= !target.length;
	proxied->outbound.progress.client_connections = descriptor_quota_used(&proxied->exchange.peer->quota);
	write_request_fields(proxied, fields);
	retry_begin_attempt(proxied);
	proxied->outcome = (struct upstream_outcome){ 0 };
	outcome_start_clock(proxied);
	if (http_wants_websocket(request))
		upstream_request_ask_for_websocket(&proxied->outbound);
	else if (request->body_length || http_head_has(request, FIELD_CONTENT_LENGTH))
		start_request_body(proxied);
	else
		upstream_request_send_without_body(&proxied->outbound);
}

void forward_body(struct proxied_request *proxied, struct penstock_text data)
{
	upstream_request_write(&proxied->outbound, data);
	retry_keep_body(proxied, data);
	if (upstream_request_is_congested(&proxied->outbound))
		exchange_read_body(&proxied->exchange, false);
}
