/* Strangers' bytes, made safe to print on a terminal. */
#pragma once

#include "penstock/rules.h"

#define SHOWN_BYTES_MAX 80

struct shown {
	char text[4 * SHOWN_BYTES_MAX + 16];
};

/* Printable UTF-8 stays as it is, any other byte and the backslash become \xHH, and "..." ends a text that was cut. */
struct shown shown(struct penstock_text text);
