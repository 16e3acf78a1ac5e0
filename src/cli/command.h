/* The program's commands, and what they have in common: reading options and loading a rule file. To add a command,
 * declare it here and list it in main.c. */
#pragma once

#include <getopt.h>

#include "cli/common/errors.h"
#include "rules/config/rule_set.h"

/* argv[0] is the command's name. Each answers --help itself. Returns: an exit_status. */
int serve_command(int argc, char **argv);
int admin_command(int argc, char **argv);
int check_command(int argc, char **argv);
int replay_command(int argc, char **argv);
int import_command(int argc, char **argv);

/* Reports the option for which getopt_long just returned `result`, '?' or ':'. Its short options must begin with ':'.
 * Returns: EXIT_BAD_INPUT. */
int option_error(char **argv, int result);

/* Reads the options of a command that has only --help (as 'h') and options that set their `flag`. The other arguments
 * start at optind. Returns: whether the command goes on; else it has printed its help or an error, and ends with
 * *status. */
bool read_flags(int argc, char **argv, const struct option *options, const char *help, int *status);

/* A rule file as it is written, and the rules that were read from it. */
struct rule_file {
	struct yaml_document *document;
	const struct yaml_node *root;
	struct penstock_rules *rules;
};

/* Any failure is printed. Free the file either way. Returns: an exit_status. */
int rule_file_load(const char *path, struct rule_file *file);
void rule_file_free(struct rule_file *file);
