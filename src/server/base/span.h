/* Borrowed text that need not end in a NUL. */
#ifndef PENSTOCK_SERVER_SPAN_H
#define PENSTOCK_SERVER_SPAN_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>

struct span {
	const char *at;
	size_t length;
};

#define SPAN(literal) ((struct span){ "" literal, sizeof(literal) - 1 })

static inline struct span span_of(const char *text)
{
	return (struct span){ text, strlen(text) };
}

static inline struct span span_between(const char *start, const char *end)
{
	return (struct span){ start, (size_t)(end - start) };
}

static inline struct span span_after(struct span span, size_t skipped)
{
	return (struct span){ span.at + skipped, span.length - skipped };
}

static inline bool span_equals(struct span a, struct span b)
{
	return a.length == b.length && (!a.length || memcmp(a.at, b.at, a.length) == 0);
}

static inline bool span_equals_caseless(struct span a, struct span b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++) {
		const int lower = a.at[i] | 0x20;
		if (a.at[i] != b.at[i] && (lower != (b.at[i] | 0x20) || lower < 'a' || lower > 'z'))
			return false;
	}
	return true;
}

static inline bool span_starts_caseless(struct span span, struct span prefix)
{
	return span.length >= prefix.length && span_equals_caseless((struct span){ span.at, prefix.length }, prefix);
}

/* Without outer spaces and tabs. */
static inline struct span span_trim(struct span span)
{
	while (span.length && (*span.at == ' ' || *span.at == '\t'))
		span = span_after(span, 1);
	while (span.length && (span.at[span.length - 1] == ' ' || span.at[span.length - 1] == '\t'))
		span.length--;
	return span;
}

/* Returns: what precedes the first separator, or everything. `rest` moves past that and the separator. */
static inline struct span span_cut(struct span *rest, char separator)
{
	const struct span all = *rest;
	if (!all.length)
		return all;
	const char *found = memchr(all.at, separator, all.length);
	const struct span first = found ? span_between(all.at, found) : all;
	*rest = span_after(all, first.length + (found != NULL));
	return first;
}

#endif
