#include <stdlib.h>

#include "penstock/protection.h"
#include "server/gateway/passage.h"

void passage_log(struct passage *passage)
{
	struct gateway *gateway = passage->gateway;
	if (gateway->shared.access_log && !passage->is_logged)
		access_writer_add(&gateway->access_writer, &passage->exchange, &passage->record,
		                  passage->has_answer ? &passage->job.answer : NULL);
	passage->is_logged = true;
}

void passage_release(struct passage *passage)
{
	penstock_release(&passage->job);
	if (passage->permits)
		ps_kept_permits_release(passage->permits);
	passage->permits = NULL;
}

/* Its line is written now, since it would else be hours out of order. */
void passage_begin_stream(struct passage *passage)
{
	passage->is_stream = true;
	passage_log(passage);
	if (!ps_finish_keeping_permits(&passage->job, &passage->permits))
		return;
	passage->has_answer = false;
	list_append(&passage->gateway->streams, &passage->stream);
}

bool passage_follow_reload(struct passage *passage)
{
	struct gateway *old = passage->gateway, *gateway = old->server->context;
	if (gateway == old)
		return false;
	http_server_renew_exchange(gateway->server, &passage->exchange);
	old->held_body_bytes -= passage->body.length;
	gateway->held_body_bytes += passage->body.length;
	passage->gateway = gateway;
	if (gateway->shared.access_log && !old->shared.access_log)
		access_record_begin(&passage->record);
	return true;
}

void gateway_pass_on_streams(struct gateway *gateway)
{
	while (!list_is_empty(&gateway->streams)) {
		struct passage *passage = CONTAINER_OF(gateway->streams.next, struct passage, stream);
		link_remove(&passage->stream);
		passage_follow_reload(passage);
		http_call_move(&passage->call, &passage->gateway->client);
		list_append(&passage->gateway->streams, &passage->stream);
	}
}

static void on_body(struct exchange *exchange, struct penstock_text data)
{
	struct passage *passage = passage_of(exchange);
	if (passage->stage != PASSAGE_FORWARDED)
		intake_body(passage, data);
	else if (intake_allows_late_body(passage, data))
		forward_body(passage, data);
	else
		forward_cut_off(passage,
		                "The _method field comes too late in this body. Send it first, or in the query.");
}

/* The end may come with the last piece, at whichever stage that piece left the passage in. */
static void on_body_end(struct exchange *exchange)
{
	struct passage *passage = passage_of(exchange);
	passage->has_whole_body = true;
	if (!forward_allows_trailers(passage)) {
		forward_cut_off(passage, "A trailer of this request belongs among its headers.");
	} else if (passage->stage == PASSAGE_FORWARDED) {
		http_call_end(&passage->call, buffer_text(&exchange->request.trailers));
		outcome_start_clock(passage);
	} else if (passage->stage == PASSAGE_ARRIVING) {
		intake_body_end(passage);
	}
}

static void on_drained(struct exchange *exchange)
{
	http_call_pause(&passage_of(exchange)->call, false);
}

/* A client that has only finished sending looks the same as one that left, so it still gets a prompt answer. */
static void on_hangup(struct exchange *exchange)
{
	struct passage *passage = passage_of(exchange);
	admission_notice_hangup(passage);
	if (passage->is_stream && exchange->progress.status != 101) {
		http_call_cancel(&passage->call);
		exchange_abort(exchange);
	}
}

static void on_finish(struct exchange *exchange)
{
	struct passage *passage = passage_of(exchange);
	passage_log(passage);
	if (passage->stage == PASSAGE_DECIDING || passage->stage == PASSAGE_WAITING)
		admission_withdraw(passage);
	jwt_cancel(&passage->jwt_wait);
	intake_release_body(passage);
	if (orphan_begin(passage))
		return;
	if (passage->stage == PASSAGE_FORWARDED)
		outcome_report(passage, 0);
	penstock_finish(&passage->job);
	if (passage->is_stream) {
		passage_release(passage);
		link_remove(&passage->stream);
	}
	http_call_cancel(&passage->call);
}

static void on_dispose(struct exchange *exchange)
{
	struct passage *passage = passage_of(exchange);
	ps_buffer_free(&passage->attributes);
	ps_buffer_free(&passage->body);
	ps_buffer_free(&passage->record.attributes);
	http_call_free(&passage->call);
	retry_free(passage);
}

static bool open_pools(struct gateway *gateway, struct loop *loop)
{
	const struct gateway_settings *settings = gateway->shared.settings;
	gateway->pools = calloc(settings->upstream_count, sizeof(*gateway->pools));
	if (!gateway->pools)
		return false;
	for (size_t i = 0; i < settings->upstream_count; i++) {
		const struct upstream *upstream = &settings->upstreams[i];
		if (!http_pool_init(&gateway->pools[gateway->pool_count++], loop, upstream->origins,
		                    upstream->origin_count))
			return false;
	}
	return true;
}

const struct http_handler gateway_handler = {
	.exchange_size = sizeof(struct passage),
	.begin = intake_begin,
	.body = on_body,
	.body_end = on_body_end,
	.drained = on_drained,
	.hangup = on_hangup,
	.finish = on_finish,
	.dispose = on_dispose,
};

bool gateway_open(struct gateway *gateway, const struct gateway_shared *shared, struct http_server *server,
                  struct loop *loop, struct alarm_clock *alarms, struct penstock_caller *caller)
{
	const struct gateway_settings *settings = shared->settings;
	*gateway = (struct gateway){ .shared = *shared, .caller = caller, .alarms = alarms, .server = server };
	list_init(&gateway->orphans);
	list_init(&gateway->streams);
	http_client_init(&gateway->client, loop, &settings->upstream_timeouts);
	if (shared->access_log)
		access_writer_init(&gateway->access_writer, shared->access_log, loop);

	size_t input_count;
	const struct penstock_text *inputs = penstock_rules_inputs(settings->rules, &input_count);
	gateway->body_reader = ps_body_reader_new(inputs, input_count, "body.");
	gateway->routes = settings->routes ? ps_match_state_new(settings->routes) : NULL;
	const struct matcher *watched = settings->method_watch.matcher;
	gateway->watched = watched ? ps_match_state_new(watched) : NULL;
	gateway->verifier = shared->jwt ? jwt_verifier_new(shared->jwt, &loop->uv) : NULL;
	return gateway->body_reader && (gateway->routes || !settings->routes) && (gateway->verifier || !shared->jwt) &&
	       (gateway->watched || !watched) && open_pools(gateway, loop);
}

void gateway_close(struct gateway *gateway)
{
	for (struct link *link = gateway->orphans.next, *next; link != &gateway->orphans; link = next) {
		next = link->next;
		orphan_end(CONTAINER_OF(link, struct passage, outcome.orphan));
	}
	for (size_t i = 0; i < gateway->pool_count; i++)
		http_pool_close(&gateway->pools[i]);
	http_client_close(&gateway->client);
	jwt_verifier_close(gateway->verifier);
	if (gateway->shared.access_log)
		access_writer_close(&gateway->access_writer);
}

void gateway_free(struct gateway *gateway)
{
	ps_match_state_free(gateway->routes);
	ps_match_state_free(gateway->watched);
	if (gateway->body_reader)
		ps_body_reader_free(gateway->body_reader);
	ps_buffer_free(&gateway->scratch);
	refusal_memo_free(&gateway->refusal);
	free(gateway->pools);
}
