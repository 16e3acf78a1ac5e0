#include "cli/command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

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

static int read_rules(struct rule_file *file, struct penstock_error *error)
{
	file->root = ps_document_root(file->document);
	if (file->root->kind != YAML_EMPTY)
		return ps_rules_read(file->root, &file->rules, error);
	ps_yaml_fail(file->root, error, "the file is empty; to have no rules, write `rules: []`");
	return -EINVAL;
}

int rule_file_load(const char *path, struct rule_file *file)
{
	struct penstock_error error;
	*file = (struct rule_file){ 0 };
	int failure = ps_document_load(path, &file->document, &error);
	if (!failure && !(failure = read_rules(file, &error)))
		return EXIT_OK;
	print_error("%s", error.message);
	return failure == -ENOMEM ? EXIT_FAILED : EXIT_BAD_INPUT;
}

void rule_file_free(struct rule_file *file)
{
	penstock_rules_free(file->rules);
	ps_document_free(file->document);
}
