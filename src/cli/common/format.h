/* Formats values for people. The text is returned by value, so that several can go into one printf. */
#pragma once

#include <time.h>

#include "penstock/rules.h"

#define PRINTABLE_BYTES_MAX 80

struct short_text {
	char text[64];
};

struct printable {
	char text[4 * PRINTABLE_BYTES_MAX + 16];
};

struct short_text amount_text(const struct penstock_rule *rule, uint64_t units);

/* format: as for strftime. */
struct short_text utc_text(time_t unix_s, const char *format);

/* Makes untrusted bytes safe for a terminal. Printable UTF-8 stays as it is, any other byte and the backslash become
 * \xHH, and "..." ends a text that was cut. */
struct printable printable(struct penstock_text text);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
