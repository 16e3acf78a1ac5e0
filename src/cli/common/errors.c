#include "cli/common/errors.h"

#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 1, 0))) static void vprint_error(const char *format, va_list arguments)
{
	fputs("penstock: ", stderr);
	vfprintf(stderr, format, arguments); /* NOLINT(clang-analyzer-valist.Uninitialized): both callers start it */
	fputc('\n', stderr);
}

void print_error(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
}

int usage_error(const char *command, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vprint_error(format, arguments);
	va_end(arguments);
	fprintf(stderr, "Try 'penstock %s%s--help'.\n", command ? command : "", command ? " " : "");
	return EXIT_BAD_INPUT;
}
