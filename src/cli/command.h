/* What the program's commands have in common. Results go to stdout, and all else to stderr. */
#pragma once

#include <getopt.h>

#include "penstock/rules.h"

enum exit_status {
	EXIT_OK,
	EXIT_FAILED,    /* a failure while running */
	EXIT_BAD_INPUT, /* a wrong call, or bad input */
};

/* argv[0] is the command's name. Each answers --help itself. Returns: an exit_status. */
int serve_command(int argc, char **argv);
int admin_command(int argc, char **argv);
int check_command(int argc, char **argv);
int replay_command(int argc, char **argv);
int import_command(int argc, char **argv);

/* Print "penstock: MESSAGE" as one line on stderr. */
__attribute__((format(printf, 1, 2))) void print_error(const char *format, ...);

/* Complain, and point to the help of `command` (NULL for the program's own). Returns: EXIT_BAD_INPUT. */
__attribute__((format(printf, 2, 3))) int usage_error(const char *command, const char *format, ...);

/* Report the option for which getopt_long just returned `result`, '?' or ':'. Its short options must begin with ':'.
 * Returns: EXIT_BAD_INPUT. */
int option_error(char **argv, int result);

/* Read options that are only --help, as 'h', and ones that set their `flag`. The other words start at optind.
 * Returns: whether the command goes on; else it has printed its help or complained, and ends with *status. */
bool read_flags(int argc, char **argv, const struct option *options, const char *help, int *status);

/* Load a rule file, or complain. Returns: an exit_status. */
int load_rules(const char *path, struct penstock_rules **rules);
