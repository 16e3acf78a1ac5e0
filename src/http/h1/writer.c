#include "http/h1/writer.h"

void h1_write_request_line(struct buffer *out, struct penstock_text method, struct penstock_text target)
{
	char *at = buffer_open(out, method.length + target.length + sizeof("  HTTP/1.1\r\n"));
	if (!at)
		return;
	at = put_text(put_text(put_text(at, method), TEXT(" ")), target);
	buffer_close(out, put_text(at, TEXT(" HTTP/1.1\r\n")));
}

void h1_write_status_line(struct buffer *out, unsigned status, struct penstock_text reason)
{
	reason = reason.length ? reason : http_status_reason(status);
	char *at = buffer_open(out, reason.length + sizeof("HTTP/1.1 200 \r\n"));
	if (!at)
		return;
	at = put_text(at, TEXT("HTTP/1.1 "));
	*at++ = (char)('0' + status / 100);
	*at++ = (char)('0' + status / 10 % 10);
	*at++ = (char)('0' + status % 10);
	buffer_close(out, put_text(put_text(put_text(at, TEXT(" ")), reason), TEXT("\r\n")));
}

void h1_write_fields(struct buffer *out, const struct http_fields *fields)
{
	out->failed |= fields->values.failed;
	if (!fields->count || out->failed)
		return;
	char *at = buffer_open(out, fields->text_length + fields->count * strlen(": \r\n"));
	if (!at)
		return;
	const char *composed = buffer_text(&fields->values).bytes;
	for (const struct http_fields_item *item = fields->items, *end = item + fields->count; item < end; item++) {
		struct penstock_text value = item->value;
		if (!value.bytes) {
			value.bytes = composed;
			composed += value.length;
		}
		at = put_text(put_text(at, item->name), TEXT(": "));
		at = put_text(put_text(at, value), TEXT("\r\n"));
	}
	buffer_close(out, at);
}

void h1_write_framing(struct buffer *out, int64_t body_length)
{
	if (body_length == HTTP_LENGTH_UNKNOWN) {
		buffer_append(out, TEXT("Transfer-Encoding: chunked\r\n"));
		return;
	}
	char *at = buffer_open(out, sizeof("Content-Length: \r\n") + DECIMAL_BYTES_MAX);
	if (!at)
		return;
	at = put_decimal(put_text(at, TEXT("Content-Length: ")), (uint64_t)body_length);
	buffer_close(out, put_text(at, TEXT("\r\n")));
}

void h1_write_websocket_head_end(struct buffer *out)
{
	buffer_append(out, TEXT("Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"));
}

bool h1_send_body(struct transport *transport, struct buffer *out, struct penstock_text data, bool chunked)
{
	if (chunked) {
		ps_buffer_append_hex(out, data.length);
		buffer_append(out, TEXT("\r\n"));
	}
	const struct iovec parts[] = { { out->bytes, out->length },
		                       { (void *)data.bytes, data.length },
		                       { "\r\n", 2 } };
	const bool skips_first = !out->length;
	out->length = 0;
	return !out->failed && transport_writev(transport, parts + skips_first, (size_t)(2 + chunked - skips_first));
}

void h1_write_last_chunk(struct buffer *out, const struct http_fields *trailers)
{
	buffer_append(out, TEXT("0\r\n"));
	if (trailers)
		h1_write_fields(out, trailers);
	buffer_append(out, TEXT("\r\n"));
}
