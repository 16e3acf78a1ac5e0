#include <stdlib.h>

#include "penstock/protection.h"
#include "server/gateway/request.h"

void proxied_log(struct proxied_request *proxied)
{
	struct gateway *gateway = proxied->gateway;
	if (gateway->shared.access_log && !proxied->is_logged)
		access_writer_add(&gateway->access_writer, &proxied->exchange, &proxied->record,
		                  proxied->has_answer ? &proxied->job.answer : NULL);
	proxied->is_logged = true;
}

void proxied_release(struct proxied_request *proxied)
{
	penstock_release(&proxied->job);
	if (proxied->permits)
		ps_detached_permits_release(proxied->permits);
	proxied->permits = NULL;
}

/* Its line is written now, since it would else be hours out of order. */
void proxied_begin_stream(struct proxied_request *proxied)
{
	proxied->is_stream = true;
	proxied_log(proxied);
	if (!ps_job_detach_permits(&proxied->job, &proxied->permits))
		return;
	proxied->has_answer = false;
	list_append(&proxied->gateway->streams, &proxied->stream);
}

bool proxied_follow_reload(struct proxied_request *proxied)
{
	struct gateway *old = proxied->gateway, *gateway = old->server->net.context;
	if (gateway == old)
		return false;
	http_server_renew_exchange(gateway->server, &proxied->exchange);
	old->held_body_bytes -= proxied->body.length;
	gateway->held_body_bytes += proxied->body.length;
	proxied->gateway = gateway;
	if (gateway->shared.access_log && !old->shared.access_log)
		access_record_begin(&proxied->record);
	return true;
}

void gateway_hand_over_streams(struct gateway *gateway)
{
	while (!list_is_empty(&gateway->streams)) {
		struct proxied_request *proxied = CONTAINER_OF(gateway->streams.next, struct proxied_request, stream);
		link_remove(&proxied->stream);
		proxied_follow_reload(proxied);
		upstream_request_move(&proxied->outbound, &proxied->gateway->client);
		list_append(&proxied->gateway->streams, &proxied->stream);
	}
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct proxied_request *proxied = proxied_of(exchange);
	if (proxied->stage != PROXIED_FORWARDING)
		inspect_body(proxied, data);
	else if (inspect_allows_late_body(proxied, data))
		forward_body(proxied, data);
	else
		forward_abort(proxied,
		              "The _method field comes too late in this body. Send it first, or in the query.");
}

/* The end may come with the last piece, at whichever stage that piece left the passage in. */
static void on_body_end(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	proxied->has_whole_body = true;
	if (!forward_allows_trailers(proxied)) {
		forward_abort(proxied, "A trailer of this request belongs among its headers.");
	} else if (proxied->stage == PROXIED_FORWARDING) {
		upstream_request_end(&proxied->outbound, &exchange->request.trailers);
		outcome_start_clock(proxied);
	} else if (proxied->stage == PROXIED_INSPECTING) {
		inspect_body_end(proxied);
	}
}

static void on_drained(struct exchange *exchange)
{
	upstream_request_pause(&proxied_of(exchange)->outbound, false);
}

/* A client that has only finished sending looks the same as one that left, so it still gets a prompt answer. */
static void on_hangup(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	admission_notice_hangup(proxied);
	if (proxied->is_stream && exchange->progress.status != 101) {
		upstream_request_cancel(&proxied->outbound);
		exchange_abort(exchange);
	}
}

static void on_finish(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	proxied_log(proxied);
	if (proxied->stage == PROXIED_DECIDING || proxied->stage == PROXIED_BACKING_OFF)
		admission_withdraw(proxied);
	jwt_cancel(&proxied->jwt_wait);
	inspect_release_body(proxied);
	if (proxied_detach(proxied))
		return;
	if (proxied->stage == PROXIED_FORWARDING)
		outcome_report(proxied, 0);
	penstock_finish(&proxied->job);
	if (proxied->is_stream) {
		proxied_release(proxied);
		link_remove(&proxied->stream);
	}
	upstream_request_cancel(&proxied->outbound);
}

static void on_dispose(struct exchange *exchange)
{
	struct proxied_request *proxied = proxied_of(exchange);
	ps_buffer_free(&proxied->attributes);
	ps_buffer_free(&proxied->body);
	ps_buffer_free(&proxied->record.attributes);
	upstream_request_free(&proxied->outbound);
	retry_free(proxied);
}

static bool open_pools(struct gateway *gateway, struct loop *loop)
{
	const struct gateway_settings *settings = gateway->shared.settings;
	gateway->pools = calloc(settings->upstream_count, sizeof(*gateway->pools));
	if (!gateway->pools)
		return false;
	for (size_t i = 0; i < settings->upstream_count; i++) {
		const struct upstream *upstream = &settings->upstreams[i];
		if (!upstream_pool_init(&gateway->pools[gateway->pool_count++], loop, upstream->origins,
		                        upstream->origin_count))
			return false;
	}
	return true;
}

const struct http_handler gateway_handler = {
	.exchange_size = sizeof(struct proxied_request),
	.begin = inspect_begin,
	.body = on_body,
	.body_end = on_body_end,
	.drained = on_drained,
	.hangup = on_hangup,
	.finish = on_finish,
	.dispose = on_dispose,
};

bool gateway_open(struct gateway *gateway, const struct gateway_shared *shared, struct http_server *server,
                  struct loop *loop, struct timer_queue *timers, struct penstock_caller *caller)
{
	const struct gateway_settings *settings = shared->settings;
	*gateway = (struct gateway){ .shared = *shared, .caller = caller, .timers = timers, .server = server };
	list_init(&gateway->detached);
	list_init(&gateway->streams);
	upstream_client_init(&gateway->client, loop, &settings->upstream_timeouts);
	if (shared->access_log)
		access_writer_init(&gateway->access_writer, shared->access_log, loop);

	size_t input_count;
	const struct penstock_text *inputs = penstock_rules_inputs(settings->rules, &input_count);
	gateway->body_reader = ps_body_reader_new(inputs, input_count, "body.");
	gateway->routes = settings->routes ? ps_match_state_new(settings->routes) : NULL;
	const struct matcher *method_match = settings->method_rules.matcher;
	gateway->method_match = method_match ? ps_match_state_new(method_match) : NULL;
	gateway->verifier = shared->jwt ? jwt_verifier_new(shared->jwt, &loop->uv) : NULL;
	return gateway->body_reader && (gateway->routes || !settings->routes) && (gateway->verifier || !shared->jwt) &&
	       (gateway->method_match || !method_match) && open_pools(gateway, loop);
}

void gateway_close(struct gateway *gateway)
{
	for (struct link *link = gateway->detached.next, *next; link != &gateway->detached; link = next) {
		next = link->next;
		proxied_end_detached(CONTAINER_OF(link, struct proxied_request, outcome.detached));
	}
	for (size_t i = 0; i < gateway->pool_count; i++)
		upstream_pool_close(&gateway->pools[i]);
	upstream_client_close(&gateway->client);
	jwt_verifier_close(gateway->verifier);
	if (gateway->shared.access_log)
		access_writer_close(&gateway->access_writer);
}

void gateway_free(struct gateway *gateway)
{
	ps_match_state_free(gateway->routes);
	ps_match_state_free(gateway->method_match);
	if (gateway->body_reader)
		ps_body_reader_free(gateway->body_reader);
	ps_buffer_free(&gateway->scratch);
	http_cached_response_free(&gateway->refusal.response);
	free(gateway->pools);
}
