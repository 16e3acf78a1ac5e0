#include "util/buffer.h"

#include <stdio.h>
#include <stdlib.h>

#include "penstock/limit.h"

#define LEAST_CAPACITY 512
#define HEX_DIGITS "0123456789ABCDEF"

bool ps_buffer_grow(struct buffer *buffer, size_t extra)
{
	const size_t needed = buffer->length + extra;
	size_t capacity = buffer->capacity ? 2 * buffer->capacity : LEAST_CAPACITY;
	if (capacity < needed)
		capacity = needed + LEAST_CAPACITY;
	char *bytes = realloc(buffer->bytes, capacity);
	if (!bytes) {
		buffer->failed = true;
		return false;
	}
	buffer->bytes = bytes;
	buffer->capacity = capacity;
	return true;
}

void ps_buffer_free(struct buffer *buffer)
{
	free(buffer->bytes);
	*buffer = (struct buffer){ 0 };
}

void ps_buffer_drop_front(struct buffer *buffer, size_t length)
{
	buffer->length -= length;
	if (length && buffer->length)
		memmove(buffer->bytes, buffer->bytes + length, buffer->length);
}

void ps_buffer_vprintf(struct buffer *buffer, const char *format, va_list values)
{
	va_list again;
	va_copy(again, values);
	const size_t length = (size_t)vsnprintf(NULL, 0, format, again);
	va_end(again);
	char *at = buffer_open(buffer, length + 1);
	if (at)
		buffer_close(buffer, at + vsnprintf(at, length + 1, format, values));
}

void ps_buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list values;
	va_start(values, format);
	ps_buffer_vprintf(buffer, format, values);
	va_end(values);
}

#define TEN_PAIRS(tens) tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

static inline char *put_pair(char *at, unsigned number)
{
	static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3") TEN_PAIRS("4")
	        TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");
	return put_text(at, (struct penstock_text){ pairs + 2 * (size_t)number, 2 });
}

static inline char *put_one_or_two(char *at, unsigned number)
{
	if (number > 9)
		return put_pair(at, number);
	*at = (char)('0' + number);
	return at + 1;
}

char *ps_put_long_decimal(char *at, uint64_t number)
{
	if (number < 100)
		return put_pair(at, (unsigned)number);
	if (number < 10000)
		return put_pair(put_one_or_two(at, (unsigned)number / 100), (unsigned)number % 100);
	const unsigned last = (unsigned)(number % 10000);
	at = number < 1000000 ? put_one_or_two(at, (unsigned)(number / 10000))
	                      : ps_put_long_decimal(at, number / 10000);
	return put_pair(put_pair(at, last / 100), last % 100);
}

void ps_buffer_append_decimal(struct buffer *buffer, uint64_t number)
{
	char *at = buffer_open(buffer, DECIMAL_BYTES_MAX);
	if (at)
		buffer_close(buffer, put_decimal(at, number));
}

void ps_buffer_append_hex(struct buffer *buffer, uint64_t number)
{
	char digits[2 * sizeof(number)];
	char *const end = digits + sizeof(digits), *start = end;
	do
		*--start = HEX_DIGITS[number % 16];
	while (number /= 16);
	buffer_append(buffer, text_between(start, end));
}

void ps_buffer_append_seconds(struct buffer *buffer, int64_t duration_ns)
{
	const uint64_t ns = duration_ns > 0 ? (uint64_t)duration_ns : 0;
	char *at = buffer_open(buffer, 2 * (size_t)DECIMAL_BYTES_MAX);
	if (!at)
		return;
	/* Adding a second keeps the fraction's leading zeros, and the point then takes the place of that 1. */
	char *point = put_decimal(at, ns / PENSTOCK_SECOND);
	buffer_close(buffer, put_decimal(point, PENSTOCK_SECOND + ns % PENSTOCK_SECOND));
	*point = '.';
}

void ps_buffer_append_escaped(struct buffer *buffer, struct penstock_text text)
{
	size_t plain_from = 0;
	for (size_t i = 0; i < text.length; i++) {
		const unsigned char byte = (unsigned char)text.bytes[i];
		if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\')
			continue;
		buffer_append(buffer, text_between(text.bytes + plain_from, text.bytes + i));
		buffer_append_bytes(buffer, (char[]){ '\\', 'x', HEX_DIGITS[byte / 16], HEX_DIGITS[byte % 16] }, 4);
		plain_from = i + 1;
	}
	if (plain_from < text.length)
		buffer_append(buffer, text_from(text, plain_from));
}
