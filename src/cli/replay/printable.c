#include "cli/replay/printable.h"

#include <glib.h>
#include <stdio.h>

struct printable printable(struct penstock_text text)
{
	struct printable result = { 0 };
	char *out = result.text;
	size_t at = 0;
	while (at < text.length && at < PRINTABLE_BYTES_MAX) {
		const gunichar letter = g_utf8_get_char_validated(text.bytes + at, (gssize)(text.length - at));
		if (g_unichar_validate(letter) && g_unichar_isprint(letter) && letter != '\\') {
			const int length = g_unichar_to_utf8(letter, out);
			out += length;
			at += (size_t)length;
		} else {
			out += snprintf(out, sizeof "\\xHH", "\\x%02X", (unsigned char)text.bytes[at++]);
		}
	}
	if (at < text.length)
		memcpy(out, "...", sizeof "...");
	return result;
}
