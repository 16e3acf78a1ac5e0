/* penstock replay: reads its options. The replay itself is in replay/run.c. */
#include <getopt.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/replay/run.h"
#include "cli/replay/summary.h"
#include "rules/value/quantity.h"

static const char usage[] = "Usage: penstock replay RULES TRAFFIC [OPTION...]\n"
                            "\n"
                            "Runs recorded traffic through the rules, on the traffic's own clock and in memory,\n"
                            "and sums up who would have been refused, by which rule.\n"
                            "\n"
                            "TRAFFIC is a file, or - for stdin, gzipped or not:\n"
                            "  an nginx or Apache access log, common or combined\n"
                            "  CSV with a header, or JSON Lines: `time` is ISO 8601 or Unix seconds, `cost` is\n"
                            "  the cost, and every other column is an attribute\n"
                            "\n"
                            "  --compare [RULE]    also run one rule under all four algorithms\n"
                            "  --html FILE         also write a report with plots\n"
                            "  --decisions         print one CSV row per request in place of the summary\n"
                            "  --reorder DURATION  how far out of time order a line may be (default: 10min)\n"
                            "  --top N             how many of each rule's most refused keys to list (default: 10)\n";

static bool parse_top(const char *text, size_t *count)
{
	struct penstock_amount amount;
	if (ps_parse_amount(penstock_text(text), &amount) || amount.decimals || amount.units > SUMMARY_KEYS_MAX)
		return false;
	*count = (size_t)amount.units;
	return true;
}

/* Removes `word` from the operands. The word after --compare names its rule only if there is one operand too many.
 * Returns: whether it was among them. */
static bool take_operand(char **operands, const char *word)
{
	while (*operands && *operands != word)
		operands++;
	const bool found = *operands;
	for (; *operands; operands++)
		operands[0] = operands[1];
	return found;
}

static bool is_same_file(const char *path, const char *other_path)
{
	struct stat first, second;
	return path && !stat(path, &first) && !stat(other_path, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static int load_and_replay(const char *rules_path, struct replay_options *options)
{
	struct rule_file file;
	const int loaded = rule_file_load(rules_path, &file);
	if (loaded != EXIT_OK)
		return loaded;
	const bool has_policy = ps_key_policy_read(&options->key_policy, file.root);
	if (!has_policy)
		print_error("out of memory");
	const int status = has_policy ? replay_run(file.rules, options) : EXIT_FAILED;
	ps_key_policy_free(&options->key_policy);
	rule_file_free(&file);
	return status;
}

int replay_command(int argc, char **argv)
{
	static const struct option known[] = {
		{ "compare", optional_argument, NULL, 'c' },
		{ "html", required_argument, NULL, 'H' },
		{ "decisions", no_argument, NULL, 'd' },
		{ "reorder", required_argument, NULL, 'r' },
		{ "top", required_argument, NULL, 't' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct replay_options options = { .reorder_ns = 10 * PENSTOCK_MINUTE, .top_keys = 10 };
	const char *after_compare = NULL;
	for (int option; (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		const char *problem;
		switch (option) {
		case 'c':
			options.compare = true;
			options.compared_rule = optarg;
			after_compare = argv[optind];
			break;
		case 'H':
			options.html_path = optarg;
			break;
		case 'd':
			options.decisions = true;
			break;
		case 'r':
			problem = ps_parse_duration(penstock_text(optarg), &options.reorder_ns);
			if (problem)
				return usage_error(argv[0], "--reorder '%s' %s", optarg, problem);
			break;
		case 't':
			if (!parse_top(optarg, &options.top_keys))
				return usage_error(argv[0], "--top takes a number from 0 to %d", SUMMARY_KEYS_MAX);
			break;
		case 'h':
			fputs(usage, stdout);
			return EXIT_OK;
		default:
			return option_error(argv, option);
		}
	}
	if (argc - optind > 2 && !options.compared_rule && take_operand(argv + optind, after_compare)) {
		options.compared_rule = after_compare;
		argc--;
	}
	if (options.compare && options.decisions && !options.html_path)
		return usage_error(argv[0],
		                   "--decisions leaves no room for --compare's table; add --html FILE to get both");
	if (argc - optind > 2)
		return usage_error(argv[0],
		                   "replay takes one file of traffic; pipe several in with `zcat -f`, oldest first");
	if (argc - optind < 2)
		return usage_error(argv[0], "replay needs a rule file and a file of traffic");
	options.traffic_path = argv[optind + 1];
	if (is_same_file(options.html_path, argv[optind]) || is_same_file(options.html_path, options.traffic_path))
		return usage_error(argv[0], "--html would overwrite %s", options.html_path);
	return load_and_replay(argv[optind], &options);
}
