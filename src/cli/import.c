/* penstock import: runs the importer for one kind of limiter (see import/), and prints the rule file that results. */
#include <stdio.h>

#include "cli/command.h"
#include "cli/common/format.h"
#include "cli/import/importers.h"
#include "server/server.h"

static const struct import_kind {
	const char *name;
	const char *files;
	void (*import)(struct draft *draft, char *const *paths);
} kinds[] = {
	{ "sentinel", "JSON lists of flow, hot-parameter, degrade, system and authority rules", import_sentinel },
	{ "resilience4j", "application.yml or application.properties", import_resilience4j },
	{ "spring-gateway", "application.yml or application.properties", import_spring_gateway },
	{ "envoy", "the YAML files of Envoy's reference rate limit service", import_envoy },
	{ "nginx", "nginx.conf, or parts of it, with limit_req and limit_conn", import_nginx },
	{ 0 },
};

static int print_help(void)
{
	puts("Usage: penstock import KIND FILE...\n\n"
	     "Writes another limiter's rules as a rule file, on stdout. What it leaves out, and what will behave\n"
	     "differently, is listed at the top of that file and on stderr. A FILE of - is stdin.\n\nKinds:");
	for (const struct import_kind *kind = kinds; kind->name; kind++)
		printf("  %-15s %s\n", kind->name, kind->files);
	return EXIT_OK;
}

/* Each rule has been checked alone, but there are limits on all of them together. */
static bool passes_check(const char *text, struct penstock_error *error)
{
	struct rule_file file = { 0 };
	if (ps_document_parse(penstock_text(text), "the result", &file.document, error))
		return false;
	file.root = ps_document_root(file.document);
	const bool passes = !ps_rules_read(file.root, &file.rules, error) && server_check(file.root, file.rules, error);
	rule_file_free(&file);
	return passes;
}

static int write_result(struct draft *draft, const struct import_kind *kind)
{
	const char *file = draft_text(draft, "# Written by `penstock import %s`.\n%s\n%s\nrules:%s\n%s", kind->name,
	                              draft_remarks(draft, "# "), draft->sections->str, draft->rule_count ? "" : " []",
	                              draft->rules->str);
	struct penstock_error error;
	if (!passes_check(file, &error)) {
		print_error("%s", error.message);
		return EXIT_BAD_INPUT;
	}
	fputs(file, stdout);
	fprintf(stderr, "%sImported %zu rule%s.\n", draft_remarks(draft, ""), draft->rule_count,
	        plural(draft->rule_count));
	return EXIT_OK;
}

static int run_import(const struct import_kind *kind, char *const *paths)
{
	struct draft draft;
	draft_init(&draft);
	kind->import(&draft, paths);
	if (!draft.rule_count && !draft.omissions.in_order->len)
		draft_fail(&draft, (struct file_position){ paths[0], 0 }, "found nothing to import; `%s` takes %s",
		           kind->name, kind->files);
	if (draft.error)
		print_error("%s", draft.error);
	const int status = draft.error ? EXIT_BAD_INPUT : write_result(&draft, kind);
	draft_free(&draft);
	return status;
}

int import_command(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	const int option = getopt_long(argc, argv, ":h", options, NULL);
	if (option != -1)
		return option == 'h' ? print_help() : option_error(argv, option);
	if (argc - optind < 2)
		return usage_error(argv[0], "import needs a kind and at least one file");
	for (const struct import_kind *kind = kinds; kind->name; kind++)
		if (!strcmp(argv[optind], kind->name))
			return run_import(kind, argv + optind + 1);
	return usage_error(argv[0], "unknown kind '%s': use sentinel, resilience4j, spring-gateway, envoy or nginx",
	                   argv[optind]);
}
