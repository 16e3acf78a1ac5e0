/* Writes the parts that HTTP/1.1 requests and responses have in common. */
#ifndef PENSTOCK_SERVER_HTTP_WRITER_H
#define PENSTOCK_SERVER_HTTP_WRITER_H

#include "server/http/head.h"

/* A writer that has this many bytes unsent is congested, and should pause its source. */
#define HTTP_HIGH_WATER 65536

static inline void http_write_field(struct buffer *out, struct span name, struct span value)
{
	buffer_append(out, name);
	buffer_append(out, SPAN(": "));
	buffer_append(out, value);
	buffer_append(out, SPAN("\r\n"));
}

/* The field that frames a body: its length, or chunking for HTTP_LENGTH_UNKNOWN. */
static inline void http_write_framing(struct buffer *out, int64_t body_length)
{
	if (body_length == HTTP_LENGTH_UNKNOWN) {
		buffer_append(out, SPAN("Transfer-Encoding: chunked\r\n"));
		return;
	}
	buffer_append(out, SPAN("Content-Length: "));
	buffer_append_decimal(out, (uint64_t)body_length);
	buffer_append(out, SPAN("\r\n"));
}

static inline void http_write_body(struct buffer *out, struct span data, bool chunked)
{
	if (!chunked || !data.length) {
		buffer_append(out, data);
		return;
	}
	buffer_append_hex(out, data.length);
	buffer_append(out, SPAN("\r\n"));
	buffer_append(out, data);
	buffer_append(out, SPAN("\r\n"));
}

static inline void http_write_body_end(struct buffer *out, bool chunked, struct span trailers)
{
	if (!chunked)
		return;
	buffer_append(out, SPAN("0\r\n"));
	buffer_append(out, trailers);
	buffer_append(out, SPAN("\r\n"));
}

#endif
