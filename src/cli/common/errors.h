/* How the program reports a failure: a line on stderr, and an exit status. Results alone go to stdout. */
#pragma once

enum exit_status {
	EXIT_OK,
	EXIT_FAILED,    /* a failure while running */
	EXIT_BAD_INPUT, /* a usage error, or bad input */
};

/* Prints "penstock: MESSAGE" as one line on stderr. */
__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

/* The same, and points to the help of `command` (NULL for the program's own). Returns: EXIT_BAD_INPUT. */
__attribute__((format(printf, 2, 3))) int usage_error(const char *command, const char *format, ...);
