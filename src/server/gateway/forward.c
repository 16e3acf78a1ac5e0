/* Composes the request for the upstream, and the head of the response for the client. Heads are rebuilt from their
 * fields and bodies are framed afresh, so that the two sides cannot disagree on where a message ends. */
#include "server/frontend/limit_fields.h"
#include "server/gateway/request.h"
#include "util/clock.h"

#define CLIENT_SUBJECT TEXT("X-Client-Subject")

static const struct client untrusted_client = { .via_trusted_proxy = false };

void forward_room_fields(const struct proxied_request *proxied, struct http_fields *fields,
                         const struct http_head *response)
{
	const struct exchange *exchange = &proxied->exchange;
	const bool is_secure =
	        proxied->gateway->shared.settings->listen.tls || came_by_https(&exchange->client, &exchange->request);
	if (proxied->retries.progress.owes_pass)
		room_fields_give(fields, &(struct penstock_answer){ .visit = &proxied->retries.given }, is_secure);
	if (!proxied->has_answer)
		return;
	room_fields_give(fields, &proxied->job.answer, is_secure);
	room_fields_ask_back(fields, &proxied->job.answer, &exchange->request, response);
}

void forward_response_head(struct proxied_request *proxied, const struct http_head *response)
{
	struct exchange *exchange = &proxied->exchange;
	const bool is_fallback = proxied->job.answer.verdict != PENSTOCK_ALLOW;
	struct http_fields *fields = exchange_respond_with_reason(exchange, response->status, response->reason);
	if (proxied_has_room(proxied) &&
	    (proxied->retries.progress.owes_pass || room_answer_is_private(&proxied->job.answer))) {
		room_fields_copy_as_private(fields, response);
		forward_room_fields(proxied, fields, response);
	} else {
		for (size_t i = 0; i < response->field_count; i++)
			if (!http_field_is_hop_by_hop(&response->fields[i]))
				http_fields_add(fields, response->fields[i].name, response->fields[i].value);
	}
	exchange->progress.has_date = http_head_has(response, FIELD_DATE);
	if (is_fallback) /* or a cache would keep showing the fallback in place of the real page */
		http_fields_add(fields, TEXT("Cache-Control"), TEXT("no-store"));
	limit_fields_write(fields, &proxied->job.answer, proxied->gateway->shared.settings->limit_headers);
	cors_write(proxied->gateway->shared.cors, &exchange->request, response, fields);
	if (response->status == 101)
		exchange_start_tunnel(exchange);
	else
		exchange_start_body(exchange, response->body_length);
}

/* Some servers route by these in place of the target. */
static bool replaces_target(struct penstock_text name)
{
	return text_equal_any_case(name, TEXT("X-Original-URL")) || text_equal_any_case(name, TEXT("X-Rewrite-URL"));
}

/* Whether to leave a field out, because it says something about the client that only the gateway or a trusted proxy
 * may say. */
static bool is_hidden(const struct client *client, const struct listen_settings *listen, struct penstock_text name)
{
	if (text_equal_any_case(name, CLIENT_SUBJECT))
		return !client->via_trusted_proxy || listen->tls;
	return client_hides_field(client, &listen->clients, name) ||
	       (!client->via_trusted_proxy &&
	        (text_starts_any_case(name, TEXT("X-Forwarded-")) || replaces_target(name)));
}

static inline bool is_hidden_in_any_spelling(const struct proxied_request *proxied, const struct client *client,
                                             struct penstock_text name)
{
	const struct listen_settings *listen = &proxied->gateway->shared.settings->listen;
	char dashed[64];
	if (name.length == VISITOR_FIELD.length && http_names_match(name, VISITOR_FIELD))
		return true;
	if (!may_be_forwarding_field(&listen->clients, name))
		return false;
	if (name.length > sizeof(dashed) || !memchr(name.bytes, '_', name.length))
		return is_hidden(client, listen, name);
	/* Many servers read _ as -. A trusted proxy does not check that spelling, so it is never believed. */
	for (size_t i = 0; i < name.length; i++)
		dashed[i] = (char)(name.bytes[i] == '_' ? '-' : name.bytes[i]);
	return is_hidden(&untrusted_client, listen, (struct penstock_text){ dashed, name.length });
}

static bool belongs_in_head(const struct proxied_request *proxied, struct penstock_text name)
{
	static const char *const names[] = { "Authorization",    "Content-Encoding", "Content-Length",
		                             "Content-Type",     "Cookie",           "Host",
		                             "Transfer-Encoding" };
	for (size_t i = 0; i < LENGTH_OF(names); i++)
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

static void add_unless_proxy_did(struct http_fields *fields, const struct exchange *exchange, struct penstock_text name,
                                 struct penstock_text value)
{
	if (value.length && !(exchange->client.via_trusted_proxy && http_head_find(&exchange->request, name, NULL)))
		http_fields_add(fields, name, value);
}

static struct penstock_text upstream_host(const struct proxied_request *proxied)
{
	if (proxied->upstream->host.length)
		return proxied->upstream->host;
	const struct penstock_text asked = proxied->exchange.request.host;
	return asked.length ? asked : proxied->upstream->origins->authority;
}

static void add_request_fields(const struct proxied_request *proxied, struct http_fields *fields)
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
	add_unless_proxy_did(fields, exchange, TEXT("X-Forwarded-Proto"),
	                     proxied->gateway->shared.settings->listen.tls ? TEXT("https") : TEXT("http"));
	add_unless_proxy_did(fields, exchange, TEXT("X-Forwarded-Host"), request->host);
	if (proxied->job.answer.visit)
		room_fields_name_visitor(fields, proxied->job.answer.visit);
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
		proxied_release_body(proxied);
	if (proxied->has_whole_body)
		upstream_request_end(&proxied->outbound, &request->trailers);
	else
		exchange_read_body(&proxied->exchange, !proxied->outbound.progress.is_congested);
}

/* Returns: a text that lasts until the next call. It is empty if memory is short. */
static struct penstock_text upstream_target(const struct proxied_request *proxied)
{
	struct buffer *resolved = &proxied->gateway->resolved_target;
	if (proxied->shape == TARGET_PLAIN)
		return proxied->exchange.request.target;
	buffer_clear(resolved);
	target_write_resolved(resolved, proxied->exchange.request.target);
	return resolved->failed ? TEXT("") : buffer_text(resolved);
}

void forward_request(struct proxied_request *proxied, const struct upstream_request_events *events)
{
	struct gateway *gateway = proxied->gateway;
	const struct http_head *request = &proxied->exchange.request;
	struct upstream_pool *pool = &gateway->pools[proxied->upstream - gateway->shared.settings->upstreams];
	if (gateway->shared.access_log)
		proxied->record.started_ns = system_unix_ns();

	const struct penstock_text target = upstream_target(proxied);
	struct http_fields *fields =
	        upstream_request_start(&proxied->outbound, &gateway->client, pool, events, request->method, target);
	fields->values.failed |= !target.length;
	proxied->outbound.progress.client_connections = descriptor_quota_used(&proxied->exchange.peer->quota);
	add_request_fields(proxied, fields);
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
	if (proxied->outbound.progress.is_congested)
		exchange_read_body(&proxied->exchange, false);
}
