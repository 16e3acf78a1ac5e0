/* Counted text: borrowed bytes that need not end in a NUL. Letter case is ASCII's, whatever the locale. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "penstock/text.h"
#include "util/macros.h"

#define TEXT(literal) ((struct penstock_text){ "" literal, sizeof(literal) - 1 })
#define BYTES_OF(object) ((struct penstock_text){ (const char *)&(object), sizeof(object) })
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL }) /* a list that ends in NULL */

static inline bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool is_upper(char c)
{
	return c >= 'A' && c <= 'Z';
}

static inline char to_lower(char c)
{
	return (char)(is_upper(c) ? c | 0x20 : c);
}

static inline bool is_letter(char c)
{
	return to_lower(c) >= 'a' && to_lower(c) <= 'z';
}

static inline bool is_space(char c)
{
	return UNLIKELY(c <= ' ') && (c == ' ' || (c >= '\t' && c <= '\r'));
}

/* Returns: -1 for what is no hexadecimal digit. */
static inline int hex_value(char c)
{
	const char lower = to_lower(c);
	return is_digit(c) ? c - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static inline struct penstock_text text_between(const char *start, const char *end)
{
	return (struct penstock_text){ start, (size_t)(end - start) };
}

static inline struct penstock_text text_head(struct penstock_text text, size_t length)
{
	return (struct penstock_text){ text.bytes, length };
}

static inline struct penstock_text text_from(struct penstock_text text, size_t start)
{
	return start ? (struct penstock_text){ text.bytes + start, text.length - start } : text;
}

/* Returns: the index of the first c, or the text's length. */
static inline size_t text_find(struct penstock_text text, char c)
{
	const char *found = text.length ? memchr(text.bytes, c, text.length) : NULL;
	return found ? (size_t)(found - text.bytes) : text.length;
}

static inline bool text_has(struct penstock_text text, char c)
{
	return text_find(text, c) < text.length;
}

/* Returns: what comes before the separator, or all the text. *text keeps what follows it. */
static inline struct penstock_text text_cut(struct penstock_text *text, char separator)
{
	const struct penstock_text head = text_head(*text, text_find(*text, separator));
	*text = text_from(*text, head.length + (head.length < text->length));
	return head;
}

/* Step over c if the text starts with it. */
static inline bool text_take(struct penstock_text *text, char c)
{
	const bool found = text->length && text->bytes[0] == c;
	*text = text_from(*text, found);
	return found;
}

static inline struct penstock_text text_trim(struct penstock_text text)
{
	while (text.length && is_space(text.bytes[0]))
		text = text_from(text, 1);
	while (text.length && is_space(text.bytes[text.length - 1]))
		text.length--;
	return text;
}

/* Trims only spaces and tabs, which is what HTTP allows around a value. */
static inline struct penstock_text text_trim_blanks(struct penstock_text text)
{
	while (text.length && (text.bytes[0] == ' ' || text.bytes[0] == '\t'))
		text = text_from(text, 1);
	while (text.length && (text.bytes[text.length - 1] == ' ' || text.bytes[text.length - 1] == '\t'))
		text.length--;
	return text;
}

static inline bool text_equal(struct penstock_text a, struct penstock_text b)
{
	return a.length == b.length && (!a.length || !memcmp(a.bytes, b.bytes, a.length));
}

static inline bool text_equal_any_case(struct penstock_text a, struct penstock_text b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++)
		if (a.bytes[i] != b.bytes[i] && to_lower(a.bytes[i]) != to_lower(b.bytes[i]))
			return false;
	return true;
}

static inline bool text_starts_any_case(struct penstock_text text, struct penstock_text prefix)
{
	return text.length >= prefix.length && text_equal_any_case(text_head(text, prefix.length), prefix);
}

/* These three ignore letter case as well. */
static inline bool text_is(struct penstock_text text, const char *word)
{
	return text_equal_any_case(text, penstock_text(word));
}

static inline bool text_starts(struct penstock_text text, const char *word)
{
	return text_starts_any_case(text, penstock_text(word));
}

static inline bool text_is_one_of(struct penstock_text text, const char *const *names)
{
	while (*names && !text_is(text, *names))
		names++;
	return *names;
}

/* Removes the suffix, in any letter case, if the text ends in it. */
static inline bool text_drop_suffix(struct penstock_text *text, const char *suffix)
{
	const size_t length = strlen(suffix);
	const bool found = text->length >= length && text_is(text_from(*text, text->length - length), suffix);
	text->length -= found ? length : 0;
	return found;
}

/* Whether the text is one or more ASCII letters, digits and `signs`. */
static inline bool is_plain_word(struct penstock_text text, const char *signs)
{
	for (size_t i = 0; i < text.length; i++)
		if (!is_letter(text.bytes[i]) && !is_digit(text.bytes[i]) &&
		    !text_has(penstock_text(signs), text.bytes[i]))
			return false;
	return text.length;
}

/* Returns: the number, or -1 unless the text is one or more digits that make at most `most`, which is below 10^17. */
static inline int64_t text_number(struct penstock_text digits, int64_t most)
{
	int64_t number = 0;
	for (size_t i = 0; i < digits.length; i++) {
		number = number * 10 + (digits.bytes[i] - '0');
		if (!is_digit(digits.bytes[i]) || number > most)
			return -1;
	}
	return digits.length ? number : -1;
}
