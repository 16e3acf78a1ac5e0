/* Writes the parts that HTTP/1.1 requests and responses have in common. */
#pragma once

#include "http/message.h"
#include "net/transport.h"

/* A piece of a body that is this long is sent from where it lies, if nothing waits before it. */
#define HTTP_LARGE_PIECE 16384

/* A writer that has this many bytes unsent is congested, and should pause its source. */
#define HTTP_HIGH_WATER 65536

static inline void http_write_field(struct buffer *out, struct penstock_text name, struct penstock_text value)
{
	char *at = buffer_open(out, name.length + value.length + 4);
	if (!at)
		return;
	at = put_text(put_text(at, name), TEXT(": "));
	buffer_close(out, put_text(value.length ? put_text(at, value) : at, TEXT("\r\n")));
}

static inline void http_write_number(struct buffer *out, struct penstock_text name, uint64_t number)
{
	char *at = buffer_open(out, name.length + DECIMAL_BYTES_MAX + 4);
	if (at)
		buffer_close(out,
		             put_text(put_decimal(put_text(put_text(at, name), TEXT(": ")), number), TEXT("\r\n")));
}

static inline char *put_status(char *at, unsigned status)
{
	at[0] = (char)('0' + status / 100);
	at[1] = (char)('0' + status / 10 % 10);
	at[2] = (char)('0' + status % 10);
	return at + 3;
}

/* The field that frames a body: its length, or chunking for HTTP_LENGTH_UNKNOWN. */
static inline void http_write_framing(struct buffer *out, int64_t body_length)
{
	if (body_length == HTTP_LENGTH_UNKNOWN)
		buffer_append(out, TEXT("Transfer-Encoding: chunked\r\n"));
	else
		http_write_number(out, TEXT("Content-Length"), (uint64_t)body_length);
}

static inline void http_write_body(struct buffer *out, struct penstock_text data, bool chunked)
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
static inline bool http_send_body(struct transport *transport, struct buffer *out, struct penstock_text data,
                                  bool chunked)
{
	if (chunked) {
		ps_buffer_append_hex(out, data.length);
		buffer_append(out, TEXT("\r\n"));
	}
	const struct iovec parts[] = { { out->bytes, out->length },
		                       { (void *)data.bytes, data.length },
		                       { "\r\n", 2 } };
	const bool is_bare = !out->length;
	out->length = 0;
	return !out->failed && transport_writev(transport, parts + is_bare, (size_t)(2 + chunked - is_bare));
}

static inline void http_write_body_end(struct buffer *out, bool chunked, struct penstock_text trailers)
{
	if (!chunked)
		return;
	buffer_append(out, TEXT("0\r\n"));
	buffer_append(out, trailers);
	buffer_append(out, TEXT("\r\n"));
}
