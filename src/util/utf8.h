/* UTF-8 (RFC 3629). Overlong forms, surrogates and codes above U+10FFFF are not valid. */
#pragma once

#include "util/text.h"

#define UTF8_BYTES_MAX 4
#define REPLACEMENT_CHARACTER 0xfffd

/* Takes one character off the front of a text that is not empty.
 * Returns: its code, or -1 after taking one byte that starts no valid character. */
static inline long utf8_take(struct penstock_text *text)
{
	static const long least_codes[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text->bytes;
	const size_t trailing = bytes[0] >= 0xf0 ? 3 : bytes[0] >= 0xe0 ? 2 : bytes[0] >= 0xc0;
	*text = text_from(*text, 1);
	if (!trailing)
		return bytes[0] < 0x80 ? bytes[0] : -1;
	long code = bytes[0] & 0x7f >> trailing;
	for (size_t i = 1; i <= trailing; i++) {
		if (i > text->length || (bytes[i] & 0xc0) != 0x80)
			return -1;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < least_codes[trailing] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
		return -1;
	*text = text_from(*text, trailing);
	return code;
}

/* Returns: the end of what it wrote. */
static inline char *put_utf8(char *out, long code)
{
	static const unsigned char leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	*out++ = (char)(leads[trailing] | code >> 6 * trailing);
	while (trailing--)
		*out++ = (char)(0x80 | (code >> 6 * trailing & 0x3f));
	return out;
}
