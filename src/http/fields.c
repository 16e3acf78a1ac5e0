#include "http/fields.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

bool http_fields_grow(struct http_fields *fields)
{
	const size_t capacity = fields->capacity ? 2 * fields->capacity : FIRST_CAPACITY;
	struct http_fields_item *items = reallocarray(fields->items, capacity, sizeof(*items));
	if (!items) {
		fields->values.failed = true;
		return false;
	}
	fields->items = items;
	fields->capacity = capacity;
	return true;
}

void http_fields_free(struct http_fields *fields)
{
	free(fields->items);
	ps_buffer_free(&fields->values);
	*fields = (struct http_fields){ 0 };
}

/* The item holds no pointer, since `values` may move as it grows. */
void http_fields_close_value(struct http_fields *fields, struct penstock_text name)
{
	http_fields_add(fields, name, (struct penstock_text){ NULL, fields->values.length - fields->closed_length });
	fields->closed_length = fields->values.length;
}

void http_fields_add_number(struct http_fields *fields, struct penstock_text name, uint64_t number)
{
	ps_buffer_append_decimal(http_fields_open_value(fields), number);
	http_fields_close_value(fields, name);
}
