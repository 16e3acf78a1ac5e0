#include "cli/command.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "rules/yaml/document.h"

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

int option_error(char **argv, int result)
{
	const char *word = argv[optind - 1];
	if (result == ':')
		return usage_error(argv[0], "%s needs a value", word);
	if (optopt && strncmp(word, "--", 2) != 0)
		return usage_error(argv[0], "unknown option '-%c'", optopt);
	return usage_error(argv[0], "unknown option '%s'", word);
}

bool read_flags(int argc, char **argv, const struct option *options, const char *help, int *status)
{
	int option = 0;
	while (!option)
		option = getopt_long(argc, argv, ":h", options, NULL);
	if (option == -1)
		return true;
	if (option == 'h')
		fputs(help, stdout);
	*status = option == 'h' ? EXIT_OK : option_error(argv, option);
	return false;
}

int load_rules(const char *path, struct penstock_rules **rules)
{
	struct penstock_error error;
	int failure = penstock_rules_load(path, rules, &error);
	if (!failure && ps_rules_root(*rules)->kind == YAML_EMPTY) {
		ps_yaml_fail(ps_rules_root(*rules), &error, "the file is empty; to have no rules, write `rules: []`");
		penstock_rules_free(*rules);
		*rules = NULL;
		failure = -EINVAL;
	}
	if (!failure)
		return EXIT_OK;
	print_error("%s", error.message);
	return failure == -ENOMEM ? EXIT_FAILED : EXIT_BAD_INPUT;
}
