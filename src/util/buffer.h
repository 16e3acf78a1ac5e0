/* A growing byte string. A zeroed buffer is empty. A failed allocation drops the append and sets `failed`, so a writer
 * checks once, before it uses the result. */
#pragma once

#include <stdarg.h>
#include <stdint.h>

#include "util/text.h"

#define BUFFER_KEPT_BYTES 16384
#define DECIMAL_BYTES_MAX 20

struct buffer {
	char *bytes;
	size_t length, capacity;
	bool failed;
};

bool ps_buffer_grow(struct buffer *buffer, size_t extra);
void ps_buffer_free(struct buffer *buffer);
void ps_buffer_drop_front(struct buffer *buffer, size_t length);

/* The result is followed by a NUL, which the length does not count. */
__attribute__((format(printf, 2, 3))) void ps_buffer_printf(struct buffer *buffer, const char *format, ...);
__attribute__((format(printf, 2, 0))) void ps_buffer_vprintf(struct buffer *buffer, const char *format, va_list values);
void ps_buffer_append_decimal(struct buffer *buffer, uint64_t number);
void ps_buffer_append_hex(struct buffer *buffer, uint64_t number);
/* Nanoseconds as seconds, with nine decimals. */
void ps_buffer_append_seconds(struct buffer *buffer, int64_t duration_ns);
/* With \xHH in place of quotes, backslashes and whatever is not printable ASCII, as in nginx's logs. */
void ps_buffer_append_escaped(struct buffer *buffer, struct penstock_text text);

/* Empties the buffer, and keeps its memory for the next use. */
static inline void buffer_rewind(struct buffer *buffer)
{
	buffer->length = 0;
	buffer->failed = false;
}

/* The same, but a large buffer gives its memory back. */
static inline void buffer_clear(struct buffer *buffer)
{
	if (buffer->capacity > BUFFER_KEPT_BYTES)
		ps_buffer_free(buffer);
	buffer_rewind(buffer);
}

/* Returns: whether `extra` more bytes fit. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
	return extra <= buffer->capacity - buffer->length || ps_buffer_grow(buffer, extra);
}

static inline void buffer_append(struct buffer *buffer, struct penstock_text text)
{
	if (!text.length || !buffer_reserve(buffer, text.length))
		return;
	memcpy(buffer->bytes + buffer->length, text.bytes, text.length);
	buffer->length += text.length;
}

static inline void buffer_append_bytes(struct buffer *buffer, const void *bytes, size_t length)
{
	buffer_append(buffer, (struct penstock_text){ bytes, length });
}

/* To write many short texts with one check for room: open the buffer for the most that they can take, write each with a
 * put_ function, and close the buffer at the end of the last.
 * Returns: where the first goes, or NULL if memory is short. `most` is above 0. */
static inline char *buffer_open(struct buffer *buffer, size_t most)
{
	return buffer_reserve(buffer, most) ? buffer->bytes + buffer->length : NULL;
}

static inline void buffer_close(struct buffer *buffer, const char *end)
{
	buffer->length = (size_t)(end - buffer->bytes);
}

/* Each returns: the end of what it wrote. */
static inline char *put_text(char *at, struct penstock_text text)
{
	memcpy(at, text.bytes, text.length);
	return at + text.length;
}

char *ps_put_long_decimal(char *at, uint64_t number);

static inline char *put_decimal(char *at, uint64_t number)
{
	if (number > 9)
		return ps_put_long_decimal(at, number);
	*at = (char)('0' + number);
	return at + 1;
}

static inline struct penstock_text buffer_text(const struct buffer *buffer)
{
	return (struct penstock_text){ buffer->bytes ? buffer->bytes : "", buffer->length };
}
