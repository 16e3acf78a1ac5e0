/* The fields of wire.h, appended to a growing buffer. */
#pragma once

#include "util/buffer.h"
#include "util/wire.h"

static inline void buffer_append_varint(struct buffer *buffer, uint64_t number)
{
	char *at = buffer_open(buffer, VARINT_BYTES_MAX);
	if (at)
		buffer_close(buffer, wire_put_varint(at, number));
}

/* A text after its length. */
static inline void buffer_append_counted(struct buffer *buffer, struct penstock_text text)
{
	buffer_append_varint(buffer, text.length);
	buffer_append(buffer, text);
}

static inline struct penstock_text wire_take_counted(struct wire_reader *wire)
{
	return wire_bytes(wire, wire_take_varint(wire));
}
