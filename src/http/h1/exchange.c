#include "http/h1/connection.h"
#include "util/log.h"

struct penstock_text http_status_reason(unsigned status)
{
	switch (status) {
	case 200:
		return TEXT("OK");
	case 202:
		return TEXT("Accepted");
	case 204:
		return TEXT("No Content");
	case 301:
		return TEXT("Moved Permanently");
	case 302:
		return TEXT("Found");
	case 303:
		return TEXT("See Other");
	case 307:
		return TEXT("Temporary Redirect");
	case 400:
		return TEXT("Bad Request");
	case 401:
		return TEXT("Unauthorized");
	case 403:
		return TEXT("Forbidden");
	case 404:
		return TEXT("Not Found");
	case 405:
		return TEXT("Method Not Allowed");
	case 408:
		return TEXT("Request Timeout");
	case 409:
		return TEXT("Conflict");
	case 413:
		return TEXT("Content Too Large");
	case 414:
		return TEXT("URI Too Long");
	case 415:
		return TEXT("Unsupported Media Type");
	case 422:
		return TEXT("Unprocessable Content");
	case 429:
		return TEXT("Too Many Requests");
	case 431:
		return TEXT("Request Header Fields Too Large");
	case 501:
		return TEXT("Not Implemented");
	case 502:
		return TEXT("Bad Gateway");
	case 503:
		return TEXT("Service Unavailable");
	case 504:
		return TEXT("Gateway Timeout");
	default:
		return TEXT("");
	}
}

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

void http_write_status_line(struct buffer *out, unsigned status, struct penstock_text reason)
{
	reason = reason.length ? reason : http_status_reason(status);
	char *at = buffer_open(out, reason.length + sizeof("HTTP/1.1 200 \r\n"));
	if (!at)
		return;
	at = put_status(put_text(at, TEXT("HTTP/1.1 ")), status);
	buffer_close(out, put_text(put_text(put_text(at, TEXT(" ")), reason), TEXT("\r\n")));
}

/* A short body that was not wanted is skipped, so that refusing a flood of small posts keeps their connections. */
static bool can_keep_connection(const struct exchange *exchange)
{
	const struct h1_connection *connection = exchange->connection;
	if (connection->reading == exchange &&
	    (connection->parser.stage != STAGE_SIZED_BODY || connection->parser.body_left > HTTP_HIGH_WATER ||
	     awaits_continue(exchange)))
		return false;
	const bool is_last = connection->exchanges.previous == &exchange->link;
	return exchange->request.keeps_alive && !(connection->server->is_draining && is_last);
}

void exchange_start_body(struct exchange *exchange, int64_t body_length)
{
	struct exchange_progress *progress = &exchange->progress;
	struct buffer *out = &exchange->output;
	progress->omits_body = progress->status == 204 || progress->status == 304 ||
	                       text_equal(exchange->request.method, TEXT("HEAD"));
	const bool needs_end_mark = body_length == HTTP_LENGTH_UNKNOWN && !progress->omits_body;
	progress->is_chunked = needs_end_mark && !exchange->request.is_http_1_0;
	progress->closes = !can_keep_connection(exchange) || (needs_end_mark && !progress->is_chunked);

	if (!progress->has_date)
		buffer_append(out, http_server_date_field(exchange->connection->server));
	if (progress->is_chunked || (body_length != HTTP_LENGTH_UNKNOWN && progress->status != 204))
		http_write_framing(out, body_length);
	if (progress->closes)
		buffer_append(out, TEXT("Connection: close\r\n"));
	else if (exchange->request.is_http_1_0)
		buffer_append(out, TEXT("Connection: keep-alive\r\n"));
	buffer_append(out, TEXT("\r\n"));
	h1_connection_wake(exchange->connection);
}

void exchange_start_tunnel(struct exchange *exchange)
{
	buffer_append(&exchange->output, TEXT("Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"));
	exchange->progress.closes = true;
	exchange->connection->reading = exchange;
	http_parser_read_to_close(&exchange->connection->parser);
	exchange_read_body(exchange, true);
}

/* Returns: false if other output has to go first. */
static bool send_at_once(struct exchange *exchange, struct penstock_text data)
{
	struct h1_connection *connection = exchange->connection;
	if (connection->exchanges.next != &exchange->link || connection->is_advancing || connection->is_broken ||
	    transport_queued(connection->transport))
		return false;
	connection->is_broken =
	        !http_send_body(connection->transport, &exchange->output, data, exchange->progress.is_chunked);
	exchange->progress.is_congested = transport_queued(connection->transport);
	return true;
}

void exchange_write(struct exchange *exchange, struct penstock_text data)
{
	if (exchange->progress.omits_body)
		return;
	exchange->progress.body_written += data.length;
	if (data.length < HTTP_LARGE_PIECE || !send_at_once(exchange, data)) {
		http_write_body(&exchange->output, data, exchange->progress.is_chunked);
		exchange->progress.is_congested |= exchange->output.length >= HTTP_HIGH_WATER;
	}
	h1_connection_wake(exchange->connection);
}

void exchange_end(struct exchange *exchange, struct penstock_text trailers)
{
	if (trailers.length && !exchange->progress.is_chunked)
		LOG_WARNING("a response's trailers are lost, since its client speaks HTTP/1.0");
	http_write_body_end(&exchange->output, exchange->progress.is_chunked, trailers);
	exchange->progress.has_ended = true;
	h1_connection_wake(exchange->connection);
}

void exchange_send(struct exchange *exchange, struct penstock_text content_type, struct penstock_text body)
{
	if (content_type.length)
		http_write_field(&exchange->output, TEXT("Content-Type"), content_type);
	exchange_start_body(exchange, (int64_t)body.length);
	exchange_write(exchange, body);
	exchange_end(exchange, TEXT(""));
}

void exchange_abort(struct exchange *exchange)
{
	exchange->progress.has_ended = exchange->progress.closes = true;
	h1_connection_wake(exchange->connection);
}
