/* Makes untrusted bytes safe to print on a terminal. */
#pragma once

#include "penstock/rules.h"

#define PRINTABLE_BYTES_MAX 80

struct printable {
	char text[4 * PRINTABLE_BYTES_MAX + 16];
};

/* Printable UTF-8 stays as it is, any other byte and the backslash become \xHH, and "..." ends a text that was cut. */
struct printable printable(struct penstock_text text);
