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

/* `values` may have moved as it grew. */
static void repoint_composed_values(struct http_fields *fields)
{
	const char *at = buffer_text(&fields->values).bytes;
	for (struct http_fields_item *item = fields->items; item < fields->items + fields->count; item++) {
		if (!item->is_composed)
			continue;
		item->value.bytes = at;
		at += item->value.length;
	}
	fields->values_capacity = fields->values.capacity;
}

void http_fields_close_value(struct http_fields *fields, struct penstock_text name)
{
	const size_t index = fields->count;
	http_fields_add(fields, name, text_from(buffer_text(&fields->values), fields->values_length));
	fields->values_length = fields->values.length;
	if (fields->count == index)
		return;
	fields->items[index].is_composed = true;
	if (fields->values.capacity != fields->values_capacity)
		repoint_composed_values(fields);
}

void http_fields_add_number(struct http_fields *fields, struct penstock_text name, uint64_t number)
{
	ps_buffer_append_decimal(http_fields_open_value(fields), number);
	http_fields_close_value(fields, name);
}

bool http_fields_copy(struct http_fields *copy, const struct http_fields *fields)
{
	char *at = buffer_open(&copy->values, fields->text_length + 1);
	for (size_t i = 0; at && i < fields->count; i++) {
		char *name = at, *value = put_text(name, fields->items[i].name);
		at = put_text(value, fields->items[i].value);
		http_fields_add(copy, text_between(name, value), text_between(value, at));
	}
	return !copy->values.failed;
}
