/* Puts text into HTML so that it stays text. */
#pragma once

#include "util/buffer.h"

/* For an element's content, or an attribute's value in double quotes. */
static inline void html_append_text(struct buffer *out, struct penstock_text text)
{
	size_t plain_from = 0;
	for (size_t i = 0; i < text.length; i++) {
		const char c = text.bytes[i];
		if (c != '<' && c != '>' && c != '&' && c != '"')
			continue;
		buffer_append(out, text_between(text.bytes + plain_from, text.bytes + i));
		buffer_append(out, penstock_text(c == '<'   ? "&lt;"
		                                 : c == '>' ? "&gt;"
		                                 : c == '&' ? "&amp;"
		                                            : "&quot;"));
		plain_from = i + 1;
	}
	buffer_append(out, text_from(text, plain_from));
}
