/* The `penstock` program: picks the command that the first argument names, and runs it. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "rules/yaml/document.h"
#include "util/macros.h"

static const struct cli_command {
	const char *name;
	const char *arguments;
	const char *purpose;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "serve", "RULES", "run the listeners that the rule file names", serve_command },
	{ "admin", "ACTION", "look at and change a running server", admin_command },
	{ "check", "RULES", "validate a rule file, and say what each rule allows", check_command },
	{ "replay", "RULES TRAFFIC", "show what the rules would do to recorded traffic", replay_command },
	{ "import", "KIND FILE...", "write another limiter's rules as a rule file", import_command },
	{ 0 },
};

static void print_usage(FILE *out)
{
	fputs("Penstock limits the rate of requests, by the rules in one file.\n\nUsage:\n", out);
	for (const struct cli_command *command = commands; command->name; command++)
		fprintf(out, "  penstock %-6s %-14s %s\n", command->name, command->arguments, command->purpose);
	fputs("  penstock COMMAND --help\n"
	      "  penstock --version\n\n"
	      "Exit status: 0 success, 1 a failure while running, 2 a wrong call or bad input.\n",
	      out);
}

static int unknown_command(const char *word)
{
	const char *names[LENGTH_OF(commands) + 2] = { "--help", "--version" };
	for (size_t i = 0; commands[i].name; i++)
		names[2 + i] = commands[i].name;
	size_t edits;
	const char *nearest = ps_nearest_name(word, names, &edits);
	const char *kind = word[0] == '-' ? "option" : "command";
	if (edits <= 2)
		return usage_error(NULL, "unknown %s '%s'; did you mean '%s'?", kind, word, nearest);
	return usage_error(NULL, "unknown %s '%s'", kind, word);
}

static int run_command(int argc, char **argv)
{
	for (const struct cli_command *command = commands; command->name; command++)
		if (!strcmp(argv[0], command->name))
			return command->run(argc, argv);
	return unknown_command(argv[0]);
}

static int run(int argc, char **argv)
{
	if (argc < 2) {
		print_usage(stderr);
		return EXIT_BAD_INPUT;
	}
	if (!strcmp(argv[1], "help") && argc > 2)
		return run_command(2, (char *[]){ argv[2], "--help", NULL });
	if (!strcmp(argv[1], "help") || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		print_usage(stdout);
		return EXIT_OK;
	}
	if (!strcmp(argv[1], "--version")) {
		puts("penstock " PENSTOCK_VERSION);
		return EXIT_OK;
	}
	return run_command(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	const int status = run(argc, argv);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	print_error("cannot write the output: %s", strerror(errno));
	return EXIT_FAILED;
}
