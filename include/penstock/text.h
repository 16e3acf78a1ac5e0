#ifndef PENSTOCK_TEXT_H
#define PENSTOCK_TEXT_H

#include <string.h>

/* A pointer and a length. The bytes may be anything and need no terminator. The struct does not own them. */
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

/* Throughout these headers, a call with the same name as a struct is a macro for a function with another name. In C++,
 * a function with the struct's own name would hide the struct. */
#define penstock_text(...) penstock_text_of(__VA_ARGS__)

#endif
