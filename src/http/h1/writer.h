/* Writes HTTP/1.1 wire text, for responses to clients and for requests to upstreams. */
#pragma once

#include "http/message.h"
#include "net/transport.h"

/* A piece of a body that is this long is sent without being copied, if no other output is waiting. */
#define H1_LARGE_PIECE 16384

void h1_write_request_line(struct buffer *out, struct penstock_text method, struct penstock_text target);
/* An empty reason picks the standard one. */
void h1_write_status_line(struct buffer *out, unsigned status, struct penstock_text reason);

/* If the list lacked memory, `out` fails too. */
void h1_write_fields(struct buffer *out, const struct http_fields *fields);

/* The field that frames a body: Content-Length, or Transfer-Encoding for HTTP_LENGTH_UNKNOWN. */
void h1_write_framing(struct buffer *out, int64_t body_length);

/* Both end a head. The second first writes the fields that ask for a WebSocket, or agree to one. */
static inline void h1_write_head_end(struct buffer *out)
{
	buffer_append(out, TEXT("\r\n"));
}

void h1_write_websocket_head_end(struct buffer *out);

static inline void h1_write_body(struct buffer *out, struct penstock_text data, bool chunked)
{
	if (!chunked || !data.length) {
		buffer_append(out, data);
		return;
	}
	ps_buffer_append_hex(out, data.length);
	buffer_append(out, TEXT("\r\n"));
	buffer_append(out, data);
	buffer_append(out, TEXT("\r\n"));
}

/* Sends what `out` holds and then the piece, without copying it. Returns: as transport_writev(). */
bool h1_send_body(struct transport *transport, struct buffer *out, struct penstock_text data, bool chunked);

/* Ends a chunked body. `trailers` may be NULL. */
void h1_write_last_chunk(struct buffer *out, const struct http_fields *trailers);
