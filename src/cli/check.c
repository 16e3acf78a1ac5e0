/* penstock check: validate a rule file, and say what its rules allow. */
#include <stdio.h>

#include "cli/check/describe.h"
#include "cli/command.h"
#include "server/server.h"

static const char help[] = "Usage: penstock check RULES\n\n"
                           "Validate a rule file, and say in plain words what each rule allows.\n"
                           "Nothing is started, and no connection is made.\n";

static int check(const struct rule_file *file, const char *path)
{
	struct penstock_error error;
	if (!server_check(file->root, file->rules, &error)) {
		print_error("%s", error.message);
		return EXIT_BAD_INPUT;
	}
	const size_t count = penstock_rules_count(file->rules);
	printf("%s is valid: %zu rule%s.\n", path, count, plural(count));
	describe_rules(file->rules, file->root);
	return EXIT_OK;
}

int check_command(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	int status;
	if (!read_flags(argc, argv, options, help, &status))
		return status;
	if (argc - optind != 1)
		return usage_error("check", "check needs one rule file");
	struct rule_file file;
	status = rule_file_load(argv[optind], &file);
	if (status == EXIT_OK)
		status = check(&file, argv[optind]);
	rule_file_free(&file);
	return status;
}
