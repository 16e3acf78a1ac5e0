/* HTTP/1.1 as a protocol of net/connection.h. advance() reads requests and collects responses for as long as either
 * can move. Pipelined requests are handled side by side where that is safe, and answered in order. */
#include "http/h1/connection.h"

#include "http/problem.h"

/* It takes this much of a body to restart its timeout, so that a slow sender cannot hold a permit or an upstream
 * connection for ever. */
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
	connection->net.has_progressed = true;
	if (!exchange->progress.is_retained)
		http_server_return_exchange(connection->server, exchange);
}

/* Newest first, because only the last place in a rule's wait queue can be given back. */
static void finish_all_exchanges(struct h1_connection *connection)
{
	while (connection->exchange_count)
		finish_exchange(connection, CONTAINER_OF(connection->exchanges.previous, struct exchange, link));
	connection->is_closing = true;
}

static struct exchange *enqueue_incoming(struct h1_connection *connection)
{
	struct exchange *exchange = connection->incoming;
	connection->incoming = NULL;
	connection->incoming_is_whole = false;
	exchange->connection = connection;
	exchange->peer = &connection->net.peer;
	exchange->progress.client_left = connection->net.has_input_ended;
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
		connection->net.is_broken = true;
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

static void identify_client(struct h1_connection *connection, struct exchange *exchange)
{
	const struct listen_settings *settings = connection->server->net.settings;
	if (connection->generation != connection->server->generation)
		ps_peer_update_trust(&connection->net.peer, &settings->clients);
	connection->generation = connection->server->generation;
	exchange->certificate = settings->tls ? ps_tls_peer_subject(connection->net.transport) : NULL;
	client_identify(&exchange->client, &settings->clients, exchange->peer, &exchange->request);
	/* Any sooner, and a client could remove its proxy's forwarding header by naming it in Connection. */
	http_head_drop_named_fields(&exchange->request);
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
		assert(!exchange->users);
		http_server_renew_exchange(connection->server, exchange);
		identify_client(connection, exchange);
		exchange->progress.is_handled = true;
		connection->is_exclusive = is_exclusive;
		connection->is_closing = !exchange->request.keeps_alive;
		if (exchange_has_body(exchange))
			connection->reading = exchange;
	}
	if (count)
		connection->server->handler->begin(connection->server->net.context, batch, count);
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

/* Returns: whether it made any progress. */
static bool read_body(struct h1_connection *connection, struct penstock_text *input)
{
	struct http_parser *parser = &connection->parser;
	if (!wants_body(connection) || (!input->length && !connection->net.has_input_ended))
		return false;
	if (!input->length) {
		if (parser->stage == STAGE_ENDLESS_BODY)
			end_body(connection);
		reject(connection, 400, "The body was cut short");
		return true;
	}
	struct http_fields *trailers = connection->reading ? &connection->reading->request.trailers : NULL;
	const struct penstock_text data = http_parser_read_body(parser, input, trailers);
	connection->body_since_progress += data.length;
	if (connection->body_since_progress >= BODY_STEP_BYTES || parser->stage == STAGE_HEAD)
		connection->net.has_progressed = true;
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

/* Small responses are gathered for one write; a large piece is not worth copying. */
static void take_output(struct h1_connection *connection, struct exchange *exchange)
{
	struct buffer *gathered = &connection->server->net.output;
	if (exchange->output.failed || gathered->length + exchange->output.length >= HIGH_WATER_BYTES / 2) {
		connection_send(&connection->net, gathered);
		connection_send(&connection->net, &exchange->output);
		return;
	}
	buffer_append(gathered, buffer_text(&exchange->output));
	exchange->output.length = 0;
}

static bool can_send(const struct h1_connection *connection)
{
	return !connection->net.is_broken && !transport_queued(connection->net.transport);
}

/* The last response of a connection is collected even if the client is not reading, because after reject() its
 * handler must get no event but `finish`. */
static bool can_collect(struct h1_connection *connection)
{
	if (!connection->exchange_count)
		return false;
	const struct exchange_progress *progress = &oldest(connection)->progress;
	return (progress->has_ended && progress->closes) || can_send(connection);
}

/* Returns: whether the handler got any event. */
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

static void keep_unread_input(struct h1_connection *connection, struct penstock_text unread, bool is_buffered)
{
	struct buffer *input = &connection->input;
	if (connection->is_closing && !connection->reading && !connection->is_exclusive)
		unread.length = 0;
	if (!is_buffered)
		buffer_append(input, unread);
	connection->net.is_broken |= input->failed;
	connection->input_start = input->failed ? 0 : input->length - unread.length;
	if (connection->input_start > unread.length) { /* any sooner, and a long pipeline would be moved many times */
		ps_buffer_drop_front(input, connection->input_start);
		connection->input_start = 0;
	}
	if (!input->length && input->capacity)
		ps_buffer_free(input);
}

static enum h1_awaited awaited_input(const struct h1_connection *connection)
{
	if (wants_body(connection))
		return connection->parser.stage == STAGE_ENDLESS_BODY ? AWAITS_NOTHING : AWAITS_BODY;
	if (connection->exchange_count)
		return AWAITS_NOTHING;
	return connection->incoming && connection->incoming->request.text.length ? AWAITS_REST_OF_HEAD : AWAITS_REQUEST;
}

static enum connection_state state_of(const struct h1_connection *connection)
{
	const bool has_read_all =
	        connection->net.has_input_ended && !connection->input.length && !connection->incoming_is_whole;
	if (!connection->exchange_count && (connection->is_closing || has_read_all))
		return CONNECTION_DONE;
	if (connection->input.length - connection->input_start >= HIGH_WATER_BYTES)
		return CONNECTION_FULL;
	if (connection->awaited == AWAITS_NOTHING)
		return CONNECTION_BUSY;
	/* A new connection must send its first request within the client timeout, not the longer idle one. */
	const bool may_idle = connection->has_served || connection->server->net.is_draining;
	return connection->awaited == AWAITS_REQUEST && may_idle ? CONNECTION_IDLE : CONNECTION_RECEIVING;
}

static struct h1_connection *h1_of(struct net_connection *net)
{
	return CONTAINER_OF(net, struct h1_connection, net);
}

/* `received` is parsed in place, unless older input is waiting. */
static enum connection_state advance(struct net_connection *net, struct penstock_text received)
{
	struct h1_connection *connection = h1_of(net);
	const bool is_buffered = connection->input.length;
	if (is_buffered)
		buffer_append(&connection->input, received);
	struct penstock_text input =
	        is_buffered ? text_from(buffer_text(&connection->input), connection->input_start) : received;

	net->is_broken |= connection->input.failed;
	connection->is_advancing = true;
	for (bool moved = true; moved && !net->is_broken;) {
		moved = read_body(connection, &input) || (can_send(connection) && begin_requests(connection, &input));
		moved |= collect_responses(connection);
	}
	connection->is_advancing = false;
	keep_unread_input(connection, input, is_buffered);

	const enum h1_awaited awaited = awaited_input(connection);
	net->has_progressed |= awaited != connection->awaited;
	connection->awaited = awaited;
	if (net->has_progressed)
		connection->body_since_progress = 0;
	return state_of(connection);
}

static bool on_timed_out(struct net_connection *net)
{
	if (h1_of(net)->awaited == AWAITS_REQUEST)
		return false;
	reject(h1_of(net), 408, "The request did not arrive in time");
	return true;
}

static void on_hangup(struct net_connection *net)
{
	struct h1_connection *connection = h1_of(net);
	const struct http_handler *handler = connection->server->handler;
	for (struct exchange *exchange = LIST_LAST(struct exchange, &connection->exchanges, link); exchange;
	     exchange = LIST_BEFORE(struct exchange, &exchange->link, &connection->exchanges, link)) {
		exchange->progress.client_left = true;
		if (handler->hangup && !exchange->progress.has_ended)
			handler->hangup(exchange);
	}
}

static bool on_open(struct net_connection *net)
{
	struct h1_connection *connection = h1_of(net);
	connection->server = CONTAINER_OF(net->server, struct http_server, net);
	connection->generation = connection->server->generation;
	http_parser_init(&connection->parser, HTTP_REQUEST);
	list_init(&connection->exchanges);
	return true;
}

static void on_close(struct net_connection *net)
{
	struct h1_connection *connection = h1_of(net);
	finish_all_exchanges(connection);
	if (connection->incoming)
		http_server_return_exchange(connection->server, connection->incoming);
	ps_buffer_free(&connection->input);
}

const struct net_protocol h1_protocol = {
	.size = sizeof(struct h1_connection),
	.open = on_open,
	.advance = advance,
	.close = on_close,
	.hangup = on_hangup,
	.timed_out = on_timed_out,
	.is_full_duplex = true,
	.linger_ns = 2 * PENSTOCK_SECOND,
};
