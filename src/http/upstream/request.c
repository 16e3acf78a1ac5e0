#include "http/upstream/request.h"

#include "http/h1/writer.h"
#include "http/upstream/stats.h"
#include "net/connection.h"
#include "util/clock.h"
#include "util/log.h"

static void wake(struct upstream_request *request)
{
	ps_loop_defer(request->progress.client->loop, &request->task);
}

static void drop_connection(struct upstream_request *request)
{
	if (request->progress.connection)
		upstream_pool_discard(request->progress.connection);
	request->progress.connection = NULL;
	timeout_stop(&request->timeout);
}

static void stop(struct upstream_request *request)
{
	drop_connection(request);
	task_cancel(&request->task);
	buffer_clear(&request->output);
	request->progress.is_active = request->progress.is_congested = false;
}

void upstream_request_cancel(struct upstream_request *request)
{
	if (!request->progress.is_active && !request->response.status)
		return;
	stop(request);
	http_head_clear(&request->response);
}

void upstream_request_free(struct upstream_request *request)
{
	ps_buffer_free(&request->output);
	http_head_free(&request->response);
}

static const struct upstream_origin *origin_of(const struct upstream_request *request)
{
	const struct upstream_progress *progress = &request->progress;
	return progress->connection ? progress->connection->origin : progress->pool->members->origin;
}

static void give_up(struct upstream_request *request, unsigned status)
{
	upstream_request_cancel(request);
	request->progress.events->failed(request, status);
}

static void fail(struct upstream_request *request, unsigned status, const char *reason)
{
	LOG_WARNING("upstream %s: %s", origin_of(request) ? origin_of(request)->url : "from before a reload", reason);
	if (!request->progress.has_response)
		upstream_stats_count_failure(origin_of(request)->stats,
		                             status == 504 ? UPSTREAM_TIMED_OUT : UPSTREAM_BROKEN);
	if (request->progress.connection)
		upstream_pool_note_result(request->progress.connection, true);
	give_up(request, status);
}

static void fail_to_connect(struct upstream_request *request, unsigned status, const char *reason)
{
	struct upstream_progress *progress = &request->progress;
	LOG_WARNING("upstream %s: cannot connect: %s", origin_of(request)->url, reason);
	upstream_stats_count_failure(origin_of(request)->stats, UPSTREAM_UNREACHABLE);
	if (progress->connection)
		upstream_pool_mark_unreachable(progress->connection);
	drop_connection(request);
	if (++progress->failed_connects < progress->pool->target_count)
		wake(request);
	else
		give_up(request, status);
}

static void complete(struct upstream_request *request, bool has_more_input)
{
	struct upstream_progress *progress = &request->progress;
	struct transport *transport = progress->connection->transport;
	upstream_pool_note_result(progress->connection, request->response.status >= 500);
	if (request->response.keeps_alive && !has_more_input && progress->has_request_ended &&
	    !request->output.length && !transport_queued(transport)) {
		transport_pause(transport, false);
		upstream_pool_keep(progress->connection);
		progress->connection = NULL;
	}
	stop(request);
	progress->events->end(request);
}

/* The timeout runs only while the wait is for the upstream, and not for the client. */
static void renew_timeout(struct upstream_request *request)
{
	const struct upstream_progress *progress = &request->progress;
	const bool awaits_response = (progress->has_request_ended || progress->is_tunnel) && !progress->is_paused;
	if (awaits_response || transport_queued(progress->connection->transport))
		ps_timeout_start(&request->timeout,
		                 progress->is_stream ? &progress->client->streaming : &progress->client->responding);
	else
		timeout_stop(&request->timeout);
}

static void on_expired(struct timeout *timeout)
{
	struct upstream_request *request = CONTAINER_OF(timeout, struct upstream_request, timeout);
	const struct pooled_connection *connection = request->progress.connection;
	if (connection && connection->is_open)
		fail(request, 504, "timed out");
	else
		fail_to_connect(request, 504, "timed out");
}

/* Returns: NULL, or what is wrong with the head that was just read. */
static const char *accept_head(struct upstream_request *request)
{
	struct upstream_progress *progress = &request->progress;
	struct http_head *response = &request->response;
	if (response->status == 101) {
		if (!progress->wants_websocket || !http_head_lists(response, FIELD_UPGRADE, TEXT("websocket")))
			return "switched to a protocol that was not asked for";
		progress->is_tunnel = true;
		progress->has_request_ended = false;
		request->parser.stage = STAGE_ENDLESS_BODY;
	} else if (response->status < 200) {
		http_parser_skip_body(&request->parser);
		http_head_clear(response);
		return NULL;
	} else if (progress->is_head || response->status == 204 || response->status == 304) {
		http_parser_skip_body(&request->parser);
	}
	http_head_drop_named_fields(response);
	upstream_stats_count_response(origin_of(request)->stats, response->status,
	                              system_monotonic_ns() - progress->started_ns);
	progress->has_response = true;
	progress->is_stream = progress->is_tunnel || text_starts_any_case(http_head_value(response, FIELD_CONTENT_TYPE),
	                                                                  TEXT("text/event-stream"));
	progress->events->head(request, response);
	return NULL;
}

/* Returns: NULL, or what is wrong with the response. */
static const char *read_piece(struct upstream_request *request, struct penstock_text *input)
{
	if (!request->progress.has_response)
		return http_parser_read_head(&request->parser, input, &request->response) ? accept_head(request)
		                                                                          : request->parser.error;
	const struct penstock_text data = http_parser_read_body(&request->parser, input, &request->response.trailers);
	if (data.length)
		request->progress.events->body(request, data);
	return request->parser.error;
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct upstream_request *request = owner;
	request->progress.may_be_stale = false;
	for (struct penstock_text input = { bytes, length }; input.length;) {
		const char *problem = read_piece(request, &input);
		if (problem) {
			fail(request, 502, problem);
			return;
		}
		if (request->progress.has_response && request->parser.stage == STAGE_HEAD) {
			complete(request, input.length);
			return;
		}
	}
	renew_timeout(request);
}

static void on_ended(void *owner, int error, const char *reason)
{
	struct upstream_request *request = owner;
	struct upstream_progress *progress = &request->progress;
	if (!progress->connection->is_open) {
		fail_to_connect(request, 502, reason);
	} else if (progress->may_be_stale) {
		progress->was_stale = true;
		give_up(request, 502);
	} else if (progress->has_response && request->parser.stage == STAGE_ENDLESS_BODY && error == UV_EOF) {
		complete(request, true);
	} else {
		fail(request, 502, error == UV_EOF ? "closed the connection before its response was complete" : reason);
	}
}

static void on_opened(void *owner)
{
	struct upstream_request *request = owner;
	upstream_pool_mark_open(request->progress.connection);
	wake(request);
}

static void on_drained(void *owner)
{
	wake(owner);
}

/* Returns: whether the request has an open connection now. If not, it is waiting for one, or has failed. */
static bool find_connection(struct upstream_request *request)
{
	static const struct transport_events events = { on_opened, on_received, on_drained, on_ended };
	struct upstream_progress *progress = &request->progress;
	if (!upstream_pool_wait(progress->pool, &request->task)) {
		const int error = upstream_pool_take(progress->pool, progress->avoided, !progress->needs_new_connection,
		                                     progress->client_connections, &progress->connection);
		progress->lacked_descriptor = error == UV_EMFILE;
		if (progress->lacked_descriptor) {
			LOG_WARNING("refused a request from a client with %u connections: too many open files",
			            progress->client_connections);
			give_up(request, 503);
			return false;
		}
		if (error) {
			fail_to_connect(request, 502, uv_strerror(error));
			return false;
		}
		transport_own(progress->connection->transport, &events, request);
		progress->target = &progress->pool->targets[progress->connection->target];
		progress->may_be_stale = progress->connection->is_open && progress->is_idempotent;
		if (progress->connection->is_open)
			return true;
	}
	ps_timeout_start(&request->timeout, &progress->client->connecting);
	return false;
}

static void send_output(struct upstream_request *request)
{
	struct upstream_progress *progress = &request->progress;
	struct transport *transport = progress->connection->transport;
	if (transport_queued(transport))
		return;
	if (request->output.length)
		transport_write(transport, request->output.bytes, request->output.length);
	request->output.length = 0;
	progress->was_sent = true;
	if (progress->is_tunnel && progress->has_request_ended)
		transport_shutdown(transport);
	if (progress->is_congested) {
		progress->is_congested = false;
		progress->events->drained(request);
	}
}

/* A pause takes effect only here. By then the caller has usually passed its bytes on and resumed, so the pause costs
 * no system call. */
static void advance(struct task *task)
{
	struct upstream_request *request = CONTAINER_OF(task, struct upstream_request, task);
	struct upstream_progress *progress = &request->progress;
	if (request->output.failed) {
		fail(request, 502, "out of memory");
		return;
	}
	if (progress->connection ? !progress->connection->is_open : !find_connection(request))
		return;
	send_output(request);
	transport_pause(progress->connection->transport, progress->is_paused);
	renew_timeout(request);
}

void upstream_request_move(struct upstream_request *request, struct upstream_client *client)
{
	struct upstream_progress *progress = &request->progress;
	progress->client = client;
	progress->pool = NULL;
	if (!progress->is_active)
		return;
	progress->connection->pool = NULL;
	progress->connection->origin = NULL;
	renew_timeout(request);
}

void upstream_client_init(struct upstream_client *client, struct loop *loop,
                          const struct upstream_client_timeouts *timeouts)
{
	*client = (struct upstream_client){ .loop = loop };
	ps_timeout_queue_init(&client->connecting, loop, timeouts->connect_ns, on_expired);
	ps_timeout_queue_init(&client->responding, loop, timeouts->response_ns, on_expired);
	ps_timeout_queue_init(&client->streaming, loop, timeouts->stream_ns, on_expired);
}

void upstream_client_close(struct upstream_client *client)
{
	ps_timeout_queue_close(&client->connecting);
	ps_timeout_queue_close(&client->responding);
	ps_timeout_queue_close(&client->streaming);
	http_fields_free(&client->fields);
}

struct http_fields *upstream_request_start(struct upstream_request *request, struct upstream_client *client,
                                           struct upstream_pool *pool, const struct upstream_request_events *events,
                                           struct penstock_text method, struct penstock_text target)
{
	assert(!request->progress.is_active);
	upstream_request_cancel(request); /* drops the response to the request before */
	request->progress = (struct upstream_progress){
		.client = client,
		.events = events,
		.pool = pool,
		.started_ns = system_monotonic_ns(),
		.is_active = true,
		.is_idempotent = http_method_is_idempotent(method),
		.is_head = text_equal(method, TEXT("HEAD")),
	};
	request->task.run = advance;
	http_parser_init(&request->parser, HTTP_RESPONSE);
	h1_write_request_line(&request->output, method, target);
	wake(request);
	http_fields_clear(&client->fields);
	return &client->fields;
}

void upstream_request_start_body(struct upstream_request *request, int64_t body_length)
{
	request->progress.is_chunked = body_length == HTTP_LENGTH_UNKNOWN;
	request->progress.has_request_ended = !body_length;
	h1_write_fields(&request->output, &request->progress.client->fields);
	h1_write_framing(&request->output, body_length);
	h1_write_head_end(&request->output);
}

void upstream_request_send_without_body(struct upstream_request *request)
{
	request->progress.has_request_ended = true;
	h1_write_fields(&request->output, &request->progress.client->fields);
	h1_write_head_end(&request->output);
}

void upstream_request_ask_for_websocket(struct upstream_request *request)
{
	request->progress.wants_websocket = request->progress.has_request_ended = true;
	h1_write_fields(&request->output, &request->progress.client->fields);
	h1_write_websocket_head_end(&request->output);
}

void upstream_request_write(struct upstream_request *request, struct penstock_text data)
{
	struct upstream_progress *progress = &request->progress;
	if (!progress->is_active)
		return;
	struct transport *transport = progress->was_sent ? progress->connection->transport : NULL;
	if (data.length >= H1_LARGE_PIECE && transport && !transport_queued(transport)) {
		h1_send_body(transport, &request->output, data, progress->is_chunked);
		progress->is_congested = transport_queued(transport);
	} else {
		h1_write_body(&request->output, data, progress->is_chunked);
		progress->is_congested |= request->output.length >= HIGH_WATER_BYTES;
	}
	wake(request);
}

void upstream_request_end(struct upstream_request *request, const struct http_fields *trailers)
{
	if (!request->progress.is_active)
		return;
	if (request->progress.is_chunked)
		h1_write_last_chunk(&request->output, trailers);
	request->progress.has_request_ended = true;
	wake(request);
}

void upstream_request_pause(struct upstream_request *request, bool paused)
{
	if (!request->progress.is_active)
		return;
	request->progress.is_paused = paused;
	wake(request);
}
