#include "server/http/call.h"

#include "server/base/log.h"
#include "server/http/meter.h"
#include "util/clock.h"

static void wake(struct http_call *call)
{
	loop_defer(call->progress.client->loop, &call->task);
}

static void drop_connection(struct http_call *call)
{
	if (call->progress.connection)
		http_pool_discard(call->progress.connection);
	call->progress.connection = NULL;
	timeout_stop(&call->timeout);
}

void http_call_cancel(struct http_call *call)
{
	if (!call->progress.is_active)
		return;
	drop_connection(call);
	task_cancel(&call->task);
	buffer_clear(&call->output);
	http_head_clear(&call->response);
	call->progress.is_active = call->progress.is_congested = false;
}

void http_call_free(struct http_call *call)
{
	ps_buffer_free(&call->output);
	http_head_free(&call->response);
}

static const struct origin *origin_of(const struct http_call *call)
{
	const struct call_progress *progress = &call->progress;
	return progress->connection ? progress->connection->origin : progress->pool->members->origin;
}

static void give_up(struct http_call *call, unsigned status)
{
	http_call_cancel(call);
	call->progress.events->failed(call, status);
}

static void fail(struct http_call *call, unsigned status, const char *reason)
{
	LOG_WARNING("upstream %s: %s", origin_of(call) ? origin_of(call)->url : "from before a reload", reason);
	if (!call->progress.has_response)
		meter_count_failure(origin_of(call)->meter, status == 504 ? RESULT_TIMED_OUT : RESULT_BROKEN);
	if (call->progress.connection)
		http_pool_note_result(call->progress.connection, true);
	give_up(call, status);
}

static void fail_to_connect(struct http_call *call, unsigned status, const char *reason)
{
	struct call_progress *progress = &call->progress;
	LOG_WARNING("upstream %s: cannot connect: %s", origin_of(call)->url, reason);
	meter_count_failure(origin_of(call)->meter, RESULT_UNREACHABLE);
	if (progress->connection)
		http_pool_mark_unreachable(progress->connection);
	drop_connection(call);
	if (++progress->attempts < progress->pool->target_count)
		wake(call);
	else
		give_up(call, status);
}

static void complete(struct http_call *call, bool has_more_input)
{
	struct call_progress *progress = &call->progress;
	struct transport *transport = progress->connection->transport;
	if (call->response.trailers.length)
		progress->events->trailers(call, buffer_text(&call->response.trailers));
	http_pool_note_result(progress->connection, call->response.status >= 500);
	if (call->response.keeps_alive && !has_more_input && progress->has_request_ended && !call->output.length &&
	    !transport_queued(transport)) {
		transport_pause(transport, false);
		http_pool_keep(progress->connection);
		progress->connection = NULL;
	}
	http_call_cancel(call);
	progress->events->end(call);
}

/* The clock runs only while it is the upstream that keeps us waiting. */
static void renew_timeout(struct http_call *call)
{
	const struct call_progress *progress = &call->progress;
	const bool awaits_response = (progress->has_request_ended || progress->is_tunnel) && !progress->is_paused;
	if (awaits_response || transport_queued(progress->connection->transport))
		timeout_start(&call->timeout,
		              progress->is_stream ? &progress->client->streaming : &progress->client->responding);
	else
		timeout_stop(&call->timeout);
}

static void on_expired(struct timeout *timeout)
{
	struct http_call *call = CONTAINER_OF(timeout, struct http_call, timeout);
	const struct pooled_connection *connection = call->progress.connection;
	if (connection && connection->is_open)
		fail(call, 504, "timed out");
	else
		fail_to_connect(call, 504, "timed out");
}

/* Returns: NULL, or what is wrong with the head that was just read. */
static const char *accept_head(struct http_call *call)
{
	struct call_progress *progress = &call->progress;
	struct http_head *response = &call->response;
	if (response->status == 101) {
		if (!progress->wants_websocket || !http_head_lists(response, FIELD_UPGRADE, TEXT("websocket")))
			return "switched to a protocol that was not asked for";
		progress->is_tunnel = true;
		progress->has_request_ended = false;
		http_parser_read_to_close(&call->parser);
	} else if (response->status < 200) {
		http_parser_skip_body(&call->parser);
		http_head_clear(response);
		return NULL;
	} else if (progress->is_head || response->status == 204 || response->status == 304) {
		http_parser_skip_body(&call->parser);
	}
	http_head_drop_named_fields(response);
	meter_count_answer(origin_of(call)->meter, response->status,
	                   (int64_t)((uint64_t)system_monotonic_ns() - progress->started_ns));
	progress->has_response = true;
	progress->is_stream = progress->is_tunnel || text_starts_any_case(http_head_value(response, FIELD_CONTENT_TYPE),
	                                                                  TEXT("text/event-stream"));
	progress->events->head(call, response);
	return NULL;
}

/* Returns: NULL, or what is wrong with the response. */
static const char *read_piece(struct http_call *call, struct penstock_text *input)
{
	if (!call->progress.has_response)
		return http_parser_read_head(&call->parser, input, &call->response) ? accept_head(call)
		                                                                    : call->parser.error;
	const struct penstock_text data = http_parser_read_body(&call->parser, input, &call->response.trailers);
	if (data.length)
		call->progress.events->body(call, data);
	return call->parser.error;
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	struct http_call *call = owner;
	call->progress.may_be_stale = false;
	for (struct penstock_text input = { bytes, length }; input.length;) {
		const char *problem = read_piece(call, &input);
		if (problem) {
			fail(call, 502, problem);
			return;
		}
		if (call->progress.has_response && call->parser.stage == STAGE_HEAD) {
			complete(call, input.length);
			return;
		}
	}
	renew_timeout(call);
}

static void on_ended(void *owner, int error, const char *reason)
{
	struct http_call *call = owner;
	struct call_progress *progress = &call->progress;
	if (!progress->connection->is_open) {
		fail_to_connect(call, 502, reason);
	} else if (progress->may_be_stale) {
		progress->was_stale = true;
		give_up(call, 502);
	} else if (progress->has_response && call->parser.stage == STAGE_ENDLESS_BODY && error == UV_EOF) {
		complete(call, true);
	} else {
		fail(call, 502, error == UV_EOF ? "closed the connection before its response was complete" : reason);
	}
}

static void on_opened(void *owner)
{
	struct http_call *call = owner;
	http_pool_mark_open(call->progress.connection);
	wake(call);
}

static void on_drained(void *owner)
{
	wake(owner);
}

/* Returns: whether the call has an open connection now. If not, it may be over. */
static bool find_connection(struct http_call *call)
{
	static const struct transport_events events = { on_opened, on_received, on_drained, on_ended };
	struct call_progress *progress = &call->progress;
	if (!http_pool_wait(progress->pool, &call->task)) {
		const int error = http_pool_take(progress->pool, progress->avoided, !progress->needs_new_connection,
		                                 progress->seats, &progress->connection);
		progress->was_crowded_out = error == UV_EMFILE;
		if (progress->was_crowded_out) {
			LOG_WARNING("refused a request from a client with %u connections: too many open files",
			            progress->seats);
			give_up(call, 503);
			return false;
		}
		if (error) {
			fail_to_connect(call, 502, uv_strerror(error));
			return false;
		}
		transport_own(progress->connection->transport, &events, call);
		progress->target = &progress->pool->targets[progress->connection->target];
		progress->may_be_stale = progress->connection->is_open && progress->is_idempotent;
		if (progress->connection->is_open)
			return true;
	}
	timeout_start(&call->timeout, &progress->client->connecting);
	return false;
}

static void send_output(struct http_call *call)
{
	struct call_progress *progress = &call->progress;
	struct transport *transport = progress->connection->transport;
	if (transport_queued(transport))
		return;
	if (call->output.length)
		transport_write(transport, call->output.bytes, call->output.length);
	call->output.length = 0;
	progress->was_sent = true;
	if (progress->is_tunnel && progress->has_request_ended)
		transport_shutdown(transport);
	if (progress->is_congested) {
		progress->is_congested = false;
		progress->events->drained(call);
	}
}

/* Pausing is put off to here too: by now the owner has mostly passed its bytes on and resumed, at no cost. */
static void advance(struct task *task)
{
	struct http_call *call = CONTAINER_OF(task, struct http_call, task);
	struct call_progress *progress = &call->progress;
	if (call->output.failed) {
		fail(call, 502, "out of memory");
		return;
	}
	if (progress->connection ? !progress->connection->is_open : !find_connection(call))
		return;
	send_output(call);
	transport_pause(progress->connection->transport, progress->is_paused);
	renew_timeout(call);
}

void http_call_move(struct http_call *call, struct http_client *client)
{
	struct call_progress *progress = &call->progress;
	progress->client = client;
	progress->pool = NULL;
	if (!progress->is_active)
		return;
	progress->connection->pool = NULL;
	progress->connection->origin = NULL;
	renew_timeout(call);
}

void http_client_init(struct http_client *client, struct loop *loop, const struct http_client_timeouts *timeouts)
{
	client->loop = loop;
	timeout_queue_init(&client->connecting, loop, timeouts->connect_ns, on_expired);
	timeout_queue_init(&client->responding, loop, timeouts->response_ns, on_expired);
	timeout_queue_init(&client->streaming, loop, timeouts->stream_ns, on_expired);
}

void http_client_close(struct http_client *client)
{
	timeout_queue_close(&client->connecting);
	timeout_queue_close(&client->responding);
	timeout_queue_close(&client->streaming);
}

struct buffer *http_call_start(struct http_call *call, struct http_client *client, struct http_pool *pool,
                               const struct http_call_events *events, struct penstock_text method,
                               struct penstock_text target)
{
	call->progress = (struct call_progress){
		.client = client,
		.events = events,
		.pool = pool,
		.started_ns = (uint64_t)system_monotonic_ns(),
		.is_active = true,
		.is_idempotent = http_method_is_idempotent(method),
		.is_head = text_equal(method, TEXT("HEAD")),
	};
	call->task.run = advance;
	http_parser_init(&call->parser, HTTP_RESPONSE);
	char *at = buffer_open(&call->output, method.length + target.length + sizeof("  HTTP/1.1\r\n"));
	if (at)
		buffer_close(&call->output, put_text(put_text(put_text(put_text(at, method), TEXT(" ")), target),
		                                     TEXT(" HTTP/1.1\r\n")));
	wake(call);
	return &call->output;
}

void http_call_start_body(struct http_call *call, int64_t body_length)
{
	call->progress.is_chunked = body_length == HTTP_LENGTH_UNKNOWN;
	call->progress.has_request_ended = !body_length;
	http_write_framing(&call->output, body_length);
	buffer_append(&call->output, TEXT("\r\n"));
}

void http_call_send_without_body(struct http_call *call)
{
	call->progress.has_request_ended = true;
	buffer_append(&call->output, TEXT("\r\n"));
}

void http_call_ask_for_websocket(struct http_call *call)
{
	call->progress.wants_websocket = true;
	buffer_append(&call->output, TEXT("Connection: upgrade\r\nUpgrade: websocket\r\n"));
	http_call_send_without_body(call);
}

void http_call_write(struct http_call *call, struct penstock_text data)
{
	struct call_progress *progress = &call->progress;
	if (!progress->is_active)
		return;
	struct transport *transport = progress->was_sent ? progress->connection->transport : NULL;
	if (data.length >= HTTP_LARGE_PIECE && transport && !transport_queued(transport)) {
		http_send_body(transport, &call->output, data, progress->is_chunked);
		progress->is_congested = transport_queued(transport);
	} else {
		http_write_body(&call->output, data, progress->is_chunked);
		progress->is_congested |= call->output.length >= HTTP_HIGH_WATER;
	}
	wake(call);
}

void http_call_end(struct http_call *call, struct penstock_text trailers)
{
	if (!call->progress.is_active)
		return;
	http_write_body_end(&call->output, call->progress.is_chunked, trailers);
	call->progress.has_request_ended = true;
	wake(call);
}

void http_call_pause(struct http_call *call, bool paused)
{
	if (!call->progress.is_active)
		return;
	call->progress.is_paused = paused;
	wake(call);
}
