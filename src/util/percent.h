/* Percent-coding, as in URLs and forms (RFC 3986). */
#pragma once

#include "util/text.h"

/* Returns: the byte that an escape at text[at] stands for, or -1 if no whole escape starts there. */
static inline int percent_escape_at(struct penstock_text text, size_t at)
{
	if (text.bytes[at] != '%' || at + 2 >= text.length)
		return -1;
	const int high = hex_value(text.bytes[at + 1]), low = hex_value(text.bytes[at + 2]);
	return high < 0 || low < 0 ? -1 : high * 16 + low;
}

/* Returns: whether every % in the text starts an escape. */
static inline bool percent_is_valid(struct penstock_text text)
{
	for (size_t at = text_find(text, '%'); at < text.length; at++)
		if (text.bytes[at] == '%' && percent_escape_at(text, at) < 0)
			return false;
	return true;
}

/* A % that starts no escape is kept. `out` needs room for the whole text, and may be the text's own bytes.
 * Returns: the decoded length. */
static inline size_t percent_decode(struct penstock_text text, bool plus_is_space, char *out)
{
	size_t length = 0;
	for (size_t i = 0; i < text.length; i++) {
		const int escaped = percent_escape_at(text, i);
		const int plain = plus_is_space && text.bytes[i] == '+' ? ' ' : text.bytes[i];
		out[length++] = (char)(escaped >= 0 ? escaped : plain);
		i += escaped >= 0 ? 2 : 0;
	}
	return length;
}
