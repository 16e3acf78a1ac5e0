/* Helpers that set a struct penstock_error inside a chain of && or ||. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "penstock/rules.h"

/* Sets *error. Returns: false. */
__attribute__((format(printf, 2, 3))) static inline bool fails(struct penstock_error *error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	return false;
}

/* Returns: whether `code`, a libuv error or -errno, is 0. If not, *error says "cannot ACTION OBJECT: why". */
static inline bool succeeds(struct penstock_error *error, int code, const char *action, const char *object)
{
	if (code)
		fails(error, "cannot %s %.800s: %s", action, object, strerror(-code));
	return !code;
}
