#ifndef PENSTOCK_TEXT_H
#define PENSTOCK_TEXT_H

#include <string.h>

/* Any bytes; no terminator is needed. The text does not own them. */
struct penstock_text {
	const char *bytes;
	size_t length;
};

/* The text of a C string, without its terminator. */
static inline struct penstock_text penstock_text_of(const char *string)
{
	const struct penstock_text text = { string, strlen(string) };
	return text;
}

/* Throughout these headers, a call that has the name of a structure is a macro. In C++, a function of that name would
 * hide the structure. */
#define penstock_text(...) penstock_text_of(__VA_ARGS__)

#endif
