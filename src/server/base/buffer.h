/* Growing bytes. A zeroed buffer is empty. A failed allocation drops the append and sets `failed`, so a writer checks
 * once, before it uses the result. */
#ifndef PENSTOCK_SERVER_BUFFER_H
#define PENSTOCK_SERVER_BUFFER_H

#include <stdint.h>

#include "server/base/span.h"

#define BUFFER_KEPT_BYTES 16384
#define DECIMAL_BYTES_MAX 20

struct buffer {
	char *bytes;
	size_t length, capacity;
	bool failed;
};

bool buffer_grow(struct buffer *buffer, size_t extra);
void buffer_free(struct buffer *buffer);
void buffer_drop_front(struct buffer *buffer, size_t length);

void buffer_append_decimal(struct buffer *buffer, uint64_t number);
void buffer_append_hex(struct buffer *buffer, uint64_t number);
/* Nanoseconds as seconds, with nine decimals. */
void buffer_append_seconds(struct buffer *buffer, int64_t duration_ns);
/* With \xHH in place of quotes, backslashes and whatever is not printable ASCII, as in nginx's logs. */
void buffer_append_escaped(struct buffer *buffer, struct span text);

/* Empties the buffer. It keeps its memory for the next use, unless that is large. */
static inline void buffer_clear(struct buffer *buffer)
{
	if (buffer->capacity > BUFFER_KEPT_BYTES)
		buffer_free(buffer);
	buffer->length = 0;
	buffer->failed = false;
}

/* Returns: whether `extra` more bytes fit. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
	return extra <= buffer->capacity - buffer->length || buffer_grow(buffer, extra);
}

static inline void buffer_append(struct buffer *buffer, struct span text)
{
	if (!text.length || !buffer_reserve(buffer, text.length))
		return;
	memcpy(buffer->bytes + buffer->length, text.at, text.length);
	buffer->length += text.length;
}

/* For many short texts in a row: open room for them all, put each, and close at the end of the last.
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
static inline char *put_text(char *at, struct span text)
{
	memcpy(at, text.at, text.length);
	return at + text.length;
}

char *put_long_decimal(char *at, uint64_t number);

static inline char *put_decimal(char *at, uint64_t number)
{
	if (number > 9)
		return put_long_decimal(at, number);
	*at = (char)('0' + number);
	return at + 1;
}

static inline struct span buffer_span(const struct buffer *buffer)
{
	return (struct span){ buffer->bytes ? buffer->bytes : "", buffer->length };
}

#endif
