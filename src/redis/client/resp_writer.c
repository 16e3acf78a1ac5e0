#include "redis/client/resp_writer.h"

static void append_header(struct buffer *out, char type, size_t count)
{
	char line[1 + DECIMAL_BYTES_MAX + 2] = { type };
	buffer_append(out, text_between(line, put_text(put_decimal(line + 1, count), TEXT("\r\n"))));
}

void ps_resp_array(struct buffer *out, size_t count)
{
	append_header(out, '*', count);
}

void ps_resp_string(struct buffer *out, const void *bytes, size_t length)
{
	append_header(out, '$', length);
	buffer_append_bytes(out, bytes, length);
	buffer_append(out, TEXT("\r\n"));
}

void ps_resp_text(struct buffer *out, const char *text)
{
	ps_resp_string(out, text, strlen(text));
}

void ps_resp_number(struct buffer *out, uint64_t number)
{
	char digits[DECIMAL_BYTES_MAX];
	ps_resp_string(out, digits, (size_t)(put_decimal(digits, number) - digits));
}
