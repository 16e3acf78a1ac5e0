/* The calls of http/exchange.h for HTTP/1.1. Each exchange writes its response to its own buffer, and connection.c
 * sends the buffers in the order of the requests. */
#include "http/h1/connection.h"
#include "http/h1/writer.h"
#include "util/log.h"

static bool awaits_continue(const struct exchange *exchange)
{
	return exchange_has_body(exchange) && !exchange->progress.sent_continue && !exchange->request.is_http_1_0 &&
	       http_head_lists(&exchange->request, FIELD_EXPECT, TEXT("100-continue"));
}

void exchange_read_body(struct exchange *exchange, bool wanted)
{
	if (wanted && !exchange->progress.status && awaits_continue(exchange)) {
		exchange->progress.sent_continue = true;
		buffer_append(&exchange->output, TEXT("HTTP/1.1 100 Continue\r\n\r\n"));
	}
	exchange->progress.reads_body = wanted;
	h1_connection_wake(exchange->connection);
}

/* The status line is written at once, and the fields when they are complete. */
static struct http_fields *begin_fields(struct exchange *exchange, unsigned status)
{
	struct http_server *server = exchange->connection->server;
	assert(!exchange->progress.status && status);
	exchange->progress.status = status;
	server->responding = exchange;
	http_fields_clear(&server->fields);
	return &server->fields;
}

struct http_fields *exchange_respond_with_reason(struct exchange *exchange, unsigned status,
                                                 struct penstock_text reason)
{
	h1_write_status_line(&exchange->output, status, reason);
	return begin_fields(exchange, status);
}

struct http_fields *exchange_respond_cached(struct exchange *exchange, struct http_cached_response *response)
{
	struct buffer *encoded = &response->encoded;
	if (!encoded->length || encoded->failed) {
		buffer_rewind(encoded);
		h1_write_status_line(encoded, response->status, TEXT(""));
		h1_write_fields(encoded, &response->fields);
		exchange->output.failed |= encoded->failed;
	}
	buffer_append(&exchange->output, buffer_text(encoded));
	return begin_fields(exchange, response->status);
}

struct http_fields *exchange_fields(struct exchange *exchange)
{
	assert(exchange->connection->server->responding == exchange);
	return &exchange->connection->server->fields;
}

struct buffer *exchange_scratch(struct exchange *exchange)
{
	buffer_rewind(&exchange->connection->server->scratch);
	return &exchange->connection->server->scratch;
}

static void end_fields(struct exchange *exchange)
{
	const struct http_fields *fields = exchange_fields(exchange);
	if (fields->count || fields->values.failed)
		h1_write_fields(&exchange->output, fields);
	exchange->connection->server->responding = NULL;
}

/* A short body that was not wanted is skipped, so that refusing a flood of small posts keeps their connections. */
static bool can_keep_connection(const struct exchange *exchange)
{
	const struct h1_connection *connection = exchange->connection;
	if (connection->reading == exchange &&
	    (connection->parser.stage != STAGE_SIZED_BODY || connection->parser.body_left > HIGH_WATER_BYTES ||
	     awaits_continue(exchange)))
		return false;
	const bool is_last = connection->exchanges.previous == &exchange->link;
	return exchange->request.keeps_alive && !(connection->server->net.is_draining && is_last);
}

void exchange_start_body(struct exchange *exchange, int64_t body_length)
{
	struct exchange_progress *progress = &exchange->progress;
	struct buffer *out = &exchange->output;
	progress->omits_body = progress->status == 204 || progress->status == 304 ||
	                       text_equal(exchange->request.method, TEXT("HEAD"));
	const bool is_unsized = body_length == HTTP_LENGTH_UNKNOWN && !progress->omits_body;
	progress->is_chunked = is_unsized && !exchange->request.is_http_1_0;
	progress->closes = !can_keep_connection(exchange) || (is_unsized && !progress->is_chunked);

	end_fields(exchange);
	if (!progress->has_date)
		buffer_append(out, http_server_date_field(exchange->connection->server));
	if (progress->is_chunked || (body_length != HTTP_LENGTH_UNKNOWN && progress->status != 204))
		h1_write_framing(out, body_length);
	if (progress->closes)
		buffer_append(out, TEXT("Connection: close\r\n"));
	else if (exchange->request.is_http_1_0)
		buffer_append(out, TEXT("Connection: keep-alive\r\n"));
	h1_write_head_end(out);
	h1_connection_wake(exchange->connection);
}

void exchange_start_tunnel(struct exchange *exchange)
{
	end_fields(exchange);
	h1_write_websocket_head_end(&exchange->output);
	exchange->progress.closes = true;
	exchange->connection->reading = exchange;
	exchange->connection->parser.stage = STAGE_ENDLESS_BODY;
	exchange_read_body(exchange, true);
}

/* Sends a large piece without copying it. Returns: false if other output has to go first. */
static bool send_at_once(struct exchange *exchange, struct penstock_text data)
{
	struct h1_connection *connection = exchange->connection;
	if (connection->exchanges.next != &exchange->link || connection->is_advancing || connection->net.is_broken ||
	    transport_queued(connection->net.transport))
		return false;
	connection->net.is_broken =
	        !h1_send_body(connection->net.transport, &exchange->output, data, exchange->progress.is_chunked);
	exchange->progress.is_congested = transport_queued(connection->net.transport);
	return true;
}

void exchange_write(struct exchange *exchange, struct penstock_text data)
{
	if (exchange->progress.omits_body)
		return;
	exchange->progress.body_written += data.length;
	if (data.length < H1_LARGE_PIECE || !send_at_once(exchange, data)) {
		h1_write_body(&exchange->output, data, exchange->progress.is_chunked);
		exchange->progress.is_congested |= exchange->output.length >= HIGH_WATER_BYTES;
	}
	h1_connection_wake(exchange->connection);
}

void exchange_end(struct exchange *exchange, const struct http_fields *trailers)
{
	if (exchange->progress.is_chunked)
		h1_write_last_chunk(&exchange->output, trailers);
	else if (trailers && trailers->count)
		LOG_WARNING("a response's trailers are lost, since its client speaks HTTP/1.0");
	exchange->progress.has_ended = true;
	h1_connection_wake(exchange->connection);
}

void exchange_send(struct exchange *exchange, struct penstock_text content_type, struct penstock_text body)
{
	if (content_type.length)
		http_fields_add(exchange_fields(exchange), TEXT("Content-Type"), content_type);
	exchange_start_body(exchange, (int64_t)body.length);
	exchange_write(exchange, body);
	exchange_end(exchange, NULL);
}

void exchange_send_buffer(struct exchange *exchange, struct penstock_text content_type, const struct buffer *body)
{
	exchange->output.failed |= body->failed;
	exchange_send(exchange, content_type, buffer_text(body));
}

void exchange_abort(struct exchange *exchange)
{
	exchange->progress.has_ended = exchange->progress.closes = true;
	h1_connection_wake(exchange->connection);
}
