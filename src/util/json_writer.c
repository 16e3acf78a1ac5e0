#include "util/json_writer.h"

#include <math.h>

#include "util/utf8.h"

static void append_escape(struct buffer *out, long code)
{
	static const char letters[] = {
		['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'
	};
	if (code < 0)
		buffer_append(out, TEXT("\xef\xbf\xbd"));
	else if (letters[code])
		ps_buffer_printf(out, "\\%c", letters[code]);
	else
		ps_buffer_printf(out, "\\u%04lX", code);
}

void ps_json_append_string(struct buffer *out, struct penstock_text text)
{
	const char *plain_from = text.bytes;
	buffer_append(out, TEXT("\""));
	while (text.length) {
		const char *start = text.bytes;
		const long code = utf8_take(&text);
		if (LIKELY(code >= ' ' && code != '"' && code != '\\'))
			continue;
		buffer_append(out, text_between(plain_from, start));
		append_escape(out, code);
		plain_from = text.bytes;
	}
	buffer_append(out, text_between(plain_from, text.bytes));
	buffer_append(out, TEXT("\""));
}

void ps_json_write_double(struct json_writer *json, const char *name, double number)
{
	if (!isfinite(number)) {
		json_write_null(json, name);
		return;
	}
	struct buffer *out = json_write_raw(json, name);
	const size_t start = out->length;
	ps_buffer_printf(out, "%.15g", number);
	const struct penstock_text written = text_from(buffer_text(out), start);
	if (!text_has(written, '.') && !text_has(written, 'e'))
		buffer_append(out, TEXT(".0"));
}
