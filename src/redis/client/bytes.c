#include "redis/client/bytes.h"

#include <stdlib.h>
#include <string.h>

void ps_bytes_append(struct bytes *bytes, const void *data, size_t length)
{
	if (!length)
		return;
	if (length > bytes->capacity - bytes->length) {
		const size_t capacity = 2 * (bytes->length + length);
		char *grown = realloc(bytes->data, capacity);
		if (!grown) {
			bytes->failed = true;
			return;
		}
		bytes->data = grown;
		bytes->capacity = capacity;
	}
	memcpy(bytes->data + bytes->length, data, length);
	bytes->length += length;
}

void ps_bytes_free(struct bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct bytes){ 0 };
}

static void append_header(struct bytes *bytes, char type, size_t count)
{
	char line[1 + DIGITS_MAX + 2] = { [1 + DIGITS_MAX] = '\r', '\n' };
	char *start = digits_before(line + 1 + DIGITS_MAX, count);
	*--start = type;
	ps_bytes_append(bytes, start, (size_t)(line + sizeof line - start));
}

void ps_resp_array(struct bytes *bytes, size_t count)
{
	append_header(bytes, '*', count);
}

void ps_resp_string(struct bytes *bytes, const void *data, size_t length)
{
	append_header(bytes, '$', length);
	ps_bytes_append(bytes, data, length);
	ps_bytes_append(bytes, "\r\n", 2);
}

void ps_resp_text(struct bytes *bytes, const char *text)
{
	ps_resp_string(bytes, text, strlen(text));
}

void ps_resp_number(struct bytes *bytes, uint64_t number)
{
	char digits[DIGITS_MAX];
	const char *start = digits_before(digits + DIGITS_MAX, number);
	ps_resp_string(bytes, start, (size_t)(digits + DIGITS_MAX - start));
}
