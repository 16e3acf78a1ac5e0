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

/* A duration as a whole number of the largest unit that divides it. `names` say what follows the number for a day, an
 * hour, a minute, a second, a millisecond, a microsecond and a nanosecond. A unit whose name is NULL is not used. */
struct short_text duration_text(int64_t ns, const char *const names[7]);

/* format: as for strftime. */
struct short_text utc_text(time_t unix_s, const char *format);

/* Makes untrusted bytes safe for a terminal. Printable UTF-8 stays as it is, any other byte and the backslash become
 * \xHH, and "..." ends a text that was cut. */
struct printable printable(struct penstock_text text);

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
