/* Every event ends in advance(), which reads requests and collects responses for as long as either can move, sends
 * the responses in one write, and then settles what to wait for. */
#include "http/h1/connection.h"

#include <stdlib.h>

#include "http/problem.h"
#include "net/proxy_protocol.h"
#include "net/tcp.h"

/* Only this much of a body renews its timeout, so that a dribble cannot hold a permit or an upstream for good. */
#define BODY_STEP_BYTES 8192

static struct exchange *oldest(struct h1_connection *connection)
{
	return CONTAINER_OF(connection->exchanges.next, struct exchange, link);
}

static void finish_exchange(struct h1_connection *connection, struct exchange *exchange)
{
	if (exchange->progress.is_handled && connection->server->handler->finish)
		connection->server->handler->finish(exchange);
	if (connection->reading == exchange)
		connection->reading = NULL;
	link_remove(&exchange->link);
	connection->exchange_count--;
	connection->is_exclusive = false;
	connection->has_served = true;
	connection->wait = WAIT_NOTHING;
	if (!exchange->progress.is_retained)
		http_server_return_exchange(connection->server, exchange);
}

/* Newest first, because only the last place in a queue of waiting requests can be given back. */
static void finish_all_exchanges(struct h1_connection *connection)
{
	while (connection->exchange_count)
		finish_exchange(connection, CONTAINER_OF(connection->exchanges.previous, struct exchange, link));
	connection->is_closing = true;
}

void http_connection_close(struct h1_connection *connection)
{
	finish_all_exchanges(connection);
	if (connection->incoming)
		http_server_return_exchange(connection->server, connection->incoming);
	task_cancel(&connection->task);
	timeout_stop(&connection->timeout);
	transport_close(connection->transport);
	ps_descriptor_quota_release(&connection->peer.quota);
	http_leave(&connection->users);
	ps_buffer_free(&connection->input);
	http_server_forget(connection->server, connection);
	free(connection);
}

static struct exchange *enqueue_incoming(struct h1_connection *connection)
{
	struct exchange *exchange = connection->incoming;
	connection->incoming = NULL;
	connection->incoming_is_whole = false;
	exchange->connection = connection;
	exchange->peer = &connection->peer;
	exchange->progress.client_left = connection->has_input_ended;
	list_append(&connection->exchanges, &exchange->link);
	connection->exchange_count++;
	return exchange;
}

/* Answers the request that is being read, if that is still possible, and reads no other. */
static void reject(struct h1_connection *connection, unsigned status, const char *detail)
{
	struct exchange *exchange = connection->incoming ? enqueue_incoming(connection) : connection->reading;
	connection->reading = NULL;
	connection->is_closing = true;
	if (!exchange)
		return;
	exchange->request.keeps_alive = false;
	if (!exchange->progress.status)
		exchange_fail(exchange, status, detail);
	exchange_abort(exchange);
}

/* Returns: whether `incoming` has a whole head. */
static bool read_head(struct h1_connection *connection, struct penstock_text *input)
{
	if (connection->incoming_is_whole || !input->length)
		return connection->incoming_is_whole;
	if (!connection->incoming)
		connection->incoming = http_server_take_exchange(connection->server);
	if (!connection->incoming) {
		connection->is_broken = true;
		return false;
	}
	connection->incoming_is_whole =
	        http_parser_read_head(&connection->parser, input, &connection->incoming->request);
	if (connection->parser.error)
		reject(connection, connection->parser.error_status, connection->parser.error);
	return connection->incoming_is_whole;
}

/* A request that changes nothing may run beside others of its connection (RFC 9112, section 9.3.2). */
static bool must_be_exclusive(const struct http_head *request)
{
	return request->body_length || request->is_http_1_0 || http_head_has(request, FIELD_UPGRADE) ||
	       !http_method_is_safe(request->method);
}

static bool has_room(const struct h1_connection *connection)
{
	return !connection->is_closing && !connection->is_exclusive && connection->exchange_count < HTTP_BATCH_MAX &&
	       (connection->parser.stage == STAGE_HEAD || connection->incoming_is_whole);
}

static void identify(struct h1_connection *connection, struct exchange *exchange)
{
	const struct listen_settings *settings = connection->server->settings;
	http_leave(&connection->users);
	exchange->users = http_join(connection->server);
	if (connection->generation != connection->server->generation)
		peer_update_trust(&connection->peer, &settings->clients);
	connection->generation = connection->server->generation;
	exchange->certificate = settings->tls ? ps_tls_peer_subject(connection->transport) : NULL;
	client_identify(&exchange->client, &settings->clients, exchange->peer, &exchange->request);
	http_head_drop_named_fields(&exchange->request); /* only now, or a client could remove its proxy's word */
}

/* Returns: whether any request began. */
static bool begin_requests(struct h1_connection *connection, struct penstock_text *input)
{
	struct exchange *batch[HTTP_BATCH_MAX];
	size_t count = 0;
	while (has_room(connection) && read_head(connection, input)) {
		const bool is_exclusive = must_be_exclusive(&connection->incoming->request);
		if (is_exclusive && connection->exchange_count)
			break;
		struct exchange *exchange = batch[count++] = enqueue_incoming(connection);
		identify(connection, exchange);
		exchange->progress.is_handled = true;
		connection->is_exclusive = is_exclusive;
		connection->is_closing = !exchange->request.keeps_alive;
		if (exchange_has_body(exchange))
			connection->reading = exchange;
	}
	if (count)
		connection->server->handler->begin(connection->server->context, batch, count);
	return count;
}

static bool wants_body(const struct h1_connection *connection)
{
	if (connection->reading)
		return connection->reading->progress.reads_body && !connection->reading->progress.has_ended;
	return connection->parser.stage != STAGE_HEAD && !connection->incoming && !connection->is_closing;
}

static void end_body(struct h1_connection *connection)
{
	struct exchange *exchange = connection->reading;
	connection->reading = NULL;
	if (exchange && !exchange->progress.has_ended)
		connection->server->handler->body_end(exchange);
}

/* Returns: whether anything happened. */
static bool read_body(struct h1_connection *connection, struct penstock_text *input)
{
	struct http_parser *parser = &connection->parser;
	if (!wants_body(connection) || (!input->length && !connection->has_input_ended))
		return false;
	if (!input->length) {
		if (parser->stage == STAGE_ENDLESS_BODY)
			end_body(connection);
		reject(connection, 400, "The body was cut short");
		return true;
	}
	struct buffer *trailers = connection->reading ? &connection->reading->request.trailers : NULL;
	const struct penstock_text data = http_parser_read_body(parser, input, trailers);
	connection->body_since_wait += data.length;
	if (connection->body_since_wait >= BODY_STEP_BYTES || parser->stage == STAGE_HEAD)
		connection->wait = WAIT_NOTHING;
	if (parser->error) {
		reject(connection, parser->error_status, parser->error);
		return true;
	}
	if (data.length && connection->reading)
		connection->server->handler->body(connection->reading, data);
	if (parser->stage == STAGE_HEAD)
		end_body(connection);
	return true;
}

static void send_output(struct h1_connection *connection, struct buffer *output)
{
	if (output->failed ||
	    (output->length && !transport_write(connection->transport, output->bytes, output->length)))
		connection->is_broken = true;
	output->length = 0;
	output->failed = false;
}

/* Small responses are gathered for one write; a large piece is not worth copying. */
static void take_output(struct h1_connection *connection, struct exchange *exchange)
{
	struct buffer *gathered = &connection->server->output;
	if (exchange->output.failed || gathered->length + exchange->output.length >= HTTP_HIGH_WATER / 2) {
		send_output(connection, gathered);
		send_output(connection, &exchange->output);
		return;
	}
	buffer_append(gathered, buffer_text(&exchange->output));
	exchange->output.length = 0;
}

static bool can_send(const struct h1_connection *connection)
{
	return !connection->is_broken && !transport_queued(connection->transport);
}

/* A last response is taken even from a congested connection: after reject(), its handler must not run again. */
static bool can_collect(struct h1_connection *connection)
{
	if (!connection->exchange_count)
		return false;
	const struct exchange_progress *progress = &oldest(connection)->progress;
	return (progress->has_ended && progress->closes) || can_send(connection);
}

/* Returns: whether a handler was told anything. */
static bool collect_responses(struct h1_connection *connection)
{
	bool moved = false;
	while (can_collect(connection)) {
		struct exchange *exchange = oldest(connection);
		take_output(connection, exchange);
		if (!exchange->progress.has_ended) {
			if (!exchange->progress.is_congested)
				break;
			exchange->progress.is_congested = false;
			connection->server->handler->drained(exchange);
			return true;
		}
		if (exchange->progress.closes)
			finish_all_exchanges(connection);
		else
			finish_exchange(connection, exchange);
		moved = true;
	}
	return moved;
}

static enum http_wait choose_wait(const struct h1_connection *connection)
{
	if (transport_queued(connection->transport))
		return WAIT_SEND;
	if (connection->has_shut_down)
		return WAIT_CLOSE;
	if (wants_body(connection))
		return connection->parser.stage == STAGE_ENDLESS_BODY ? WAIT_NOTHING : WAIT_BODY;
	if (connection->exchange_count)
		return WAIT_NOTHING;
	return connection->incoming && connection->incoming->request.text.length ? WAIT_HEAD : WAIT_REQUEST;
}

/* A wait that goes on keeps its deadline; progress sets `wait` to WAIT_NOTHING, and so renews it. */
static void set_timeout(struct h1_connection *connection)
{
	struct http_server *server = connection->server;
	const enum http_wait wait = choose_wait(connection);
	if (wait == WAIT_NOTHING)
		timeout_stop(&connection->timeout);
	else if (wait == connection->wait)
		return;
	else if (wait == WAIT_CLOSE)
		ps_timeout_start(&connection->timeout, &server->lingering);
	else if (wait == WAIT_REQUEST && server->is_draining)
		ps_timeout_start(&connection->timeout, &server->parting);
	else if (wait == WAIT_REQUEST && connection->has_served)
		ps_timeout_start(&connection->timeout, &server->idle);
	else
		ps_timeout_start(&connection->timeout, &server->slow);
	connection->wait = wait;
	connection->body_since_wait = 0;
	connection->queued_at_wait = wait == WAIT_SEND ? transport_queued(connection->transport) : 0;
}

static void keep_unread_input(struct h1_connection *connection, struct penstock_text unread, bool is_kept_already)
{
	struct buffer *input = &connection->input;
	if (connection->is_closing && !connection->reading && !connection->is_exclusive)
		unread.length = 0;
	if (!is_kept_already)
		buffer_append(input, unread);
	connection->is_broken |= input->failed;
	connection->input_start = input->failed ? 0 : input->length - unread.length;
	if (connection->input_start > unread.length) { /* no sooner, or a long pipeline would be moved over and over */
		ps_buffer_drop_front(input, connection->input_start);
		connection->input_start = 0;
	}
	if (!input->length && input->capacity)
		ps_buffer_free(input);
	if (connection->is_paused != (unread.length >= HTTP_HIGH_WATER)) {
		connection->is_paused = !connection->is_paused;
		transport_pause(connection->transport, connection->is_paused);
	}
}

/* Returns: whether the connection has nothing left to do. */
static bool wind_down(struct h1_connection *connection)
{
	const bool has_said_all =
	        connection->has_input_ended && !connection->input.length && !connection->incoming_is_whole;
	if (connection->exchange_count || !(connection->is_closing || has_said_all))
		return false;
	if (!connection->has_shut_down)
		transport_shutdown(connection->transport);
	connection->has_shut_down = true;
	return connection->has_input_ended && !transport_queued(connection->transport);
}

/* `received` is read where it lies, unless older input is waiting. This may free the connection. */
static void advance(struct h1_connection *connection, struct penstock_text received)
{
	const bool is_kept = connection->input.length;
	if (is_kept)
		buffer_append(&connection->input, received);
	struct penstock_text input =
	        is_kept ? text_from(buffer_text(&connection->input), connection->input_start) : received;

	connection->is_broken |= connection->input.failed;
	connection->is_advancing = true;
	for (bool moved = true; moved && !connection->is_broken;) {
		moved = read_body(connection, &input) || (can_send(connection) && begin_requests(connection, &input));
		moved |= collect_responses(connection);
	}
	connection->is_advancing = false;
	connection->transport->more_follows = connection->is_closing && !connection->exchange_count;
	send_output(connection, &connection->server->output);
	connection->transport->more_follows = false;

	keep_unread_input(connection, input, is_kept);
	if (connection->is_broken || wind_down(connection))
		http_connection_close(connection);
	else
		set_timeout(connection);
}

static void run_task(struct task *task)
{
	advance(CONTAINER_OF(task, struct h1_connection, task), TEXT(""));
}

void http_connection_expired(struct timeout *timeout)
{
	struct h1_connection *connection = CONTAINER_OF(timeout, struct h1_connection, timeout);
	const enum http_wait wait = connection->wait;
	connection->wait = WAIT_NOTHING;
	if (wait == WAIT_HEAD || wait == WAIT_BODY)
		reject(connection, 408, "The request did not arrive in time");
	else if (wait == WAIT_SEND)
		connection->is_broken |= transport_queued(connection->transport) >= connection->queued_at_wait;
	else if (wait != WAIT_NOTHING)
		connection->is_broken = true;
	advance(connection, TEXT(""));
}

static void on_received(void *owner, const char *bytes, size_t length)
{
	advance(owner, (struct penstock_text){ bytes, length });
}

static void on_drained(void *owner)
{
	struct h1_connection *connection = owner;
	if (connection->wait == WAIT_SEND)
		connection->wait = WAIT_NOTHING;
	advance(connection, TEXT(""));
}

static void on_ended(void *owner, int error, const char *reason)
{
	(void)reason;
	struct h1_connection *connection = owner;
	const struct http_handler *handler = connection->server->handler;
	if (error != UV_EOF) {
		http_connection_close(connection);
		return;
	}
	connection->has_input_ended = true;
	for (struct link *link = connection->exchanges.previous; link != &connection->exchanges;
	     link = link->previous) {
		struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
		exchange->progress.client_left = true;
		if (handler->hangup && !exchange->progress.has_ended)
			handler->hangup(exchange);
	}
	advance(connection, TEXT(""));
}

/* Returns: false if the transport is closed. */
static bool add_layers(struct http_server *server, struct peer *peer, struct transport **transport)
{
	const struct listen_settings *settings = server->settings;
	uv_loop_t *loop = &server->loop->uv;
	peer->quota.descriptor = ps_tcp_descriptor(*transport);
	if (!peer_take_quota(peer, &settings->clients)) {
		transport_close(*transport);
		return false;
	}
	if (settings->clients.proxy_protocol && peer_expect_proxy_header(loop, &settings->clients, peer, transport))
		return false;
	return !settings->tls || !ps_tls_accept(loop, settings->tls, transport);
}

void http_connection_accept(struct listener *listener, struct transport *transport, const union address *from)
{
	static const struct transport_events events = { NULL, on_received, on_drained, on_ended };
	struct http_server *server = CONTAINER_OF(listener, struct http_server, listener);
	struct h1_connection *connection = calloc(1, sizeof(*connection));
	if (!connection) {
		transport_close(transport);
		return;
	}
	peer_init(&connection->peer, &server->settings->clients, from);
	if (!add_layers(server, &connection->peer, &transport)) {
		ps_descriptor_quota_release(&connection->peer.quota);
		free(connection);
		return;
	}
	connection->server = server;
	connection->generation = server->generation;
	connection->users = server->settings->clients.proxy_protocol ? http_join(server) : NULL;
	connection->transport = transport;
	connection->task.run = run_task;
	http_parser_init(&connection->parser, HTTP_REQUEST);
	list_init(&connection->exchanges);
	list_append(&server->connections, &connection->link);
	transport_own(transport, &events, connection);
	set_timeout(connection);
}
