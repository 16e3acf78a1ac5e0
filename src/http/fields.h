/* A list of name/value fields: the headers of a message that is being sent, or a message's trailers. Handlers fill it,
 * and only the code for one version of HTTP (h1/) turns it into wire text.
 *
 * A zeroed list is empty, and a cleared one keeps its memory, so a list that is reused does not allocate. A failed
 * allocation sets values.failed, which whoever sends the list checks once. */
#pragma once

#include "util/buffer.h"

struct http_fields {
	struct http_fields_item {
		struct penstock_text name;
		struct penstock_text value; /* if its `bytes` is NULL, it is the next `length` bytes of `values` */
	} * items;
	size_t count, capacity;
	size_t text_length; /* of all the names and values */

	struct buffer values; /* the composed values, end to end */
	size_t closed_length; /* of that buffer, when the last value was closed */
};

bool http_fields_grow(struct http_fields *fields);
void http_fields_free(struct http_fields *fields);

static inline void http_fields_clear(struct http_fields *fields)
{
	fields->count = fields->text_length = fields->closed_length = 0;
	buffer_clear(&fields->values);
}

/* Borrows the name and the value, which must last until the list has been sent. */
static inline void http_fields_add(struct http_fields *fields, struct penstock_text name, struct penstock_text value)
{
	if (fields->count == fields->capacity && !http_fields_grow(fields))
		return;
	fields->items[fields->count++] = (struct http_fields_item){ name, value };
	fields->text_length += name.length + value.length;
}

/* To compose a value that the list keeps: open it, append its parts to the buffer, then close it with its name. */
static inline struct buffer *http_fields_open_value(struct http_fields *fields)
{
	return &fields->values;
}

void http_fields_close_value(struct http_fields *fields, struct penstock_text name);

void http_fields_add_number(struct http_fields *fields, struct penstock_text name, uint64_t number);
