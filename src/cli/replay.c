/* penstock replay: reads the traffic, puts it in time order, decides each request and reports. The parts are in
 * replay/. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/replay/compare.h"
#include "cli/replay/decisions.h"
#include "cli/replay/html.h"
#include "cli/replay/missing_fields.h"
#include "cli/replay/payload.h"
#include "cli/replay/progress.h"
#include "cli/replay/summary.h"
#include "rules/value/quantity.h"

#define PROGRESS_EVERY 4096 /* requests */
#define BATCH 16            /* requests whose keys are fetched from memory together */

static const char usage[] = "Usage: penstock replay RULES TRAFFIC [OPTION...]\n"
                            "\n"
                            "Runs recorded traffic through the rules, on the traffic's own clock and in memory,\n"
                            "and sums up who would have been refused, by which rule.\n"
                            "\n"
                            "TRAFFIC is a file, or - for stdin, gzipped or not:\n"
                            "  an nginx or Apache access log, common or combined\n"
                            "  a decision log\n"
                            "  CSV with a header, or JSON Lines: `time` is ISO 8601 or Unix seconds, `cost` is\n"
                            "  the cost, and every other column is an attribute\n"
                            "\n"
                            "  --compare [RULE]    also run one rule under all four algorithms\n"
                            "  --html FILE         also write a report with plots\n"
                            "  --decisions         print one CSV row per request in place of the summary\n"
                            "  --reorder DURATION  how far out of time order a line may be (default: 10min)\n"
                            "  --top N             how many of each rule's most refused keys to list (default: 10)\n";

struct replay_options {
	const char *traffic_path;
	int64_t reorder_ns;
	size_t top_keys;
	bool decisions;
	const char *html_path; /* or NULL */
	bool compare;
	const char *compared_rule; /* or NULL for the only one */
};

struct replay {
	struct replay_options options;
	struct rule_file file;
	struct arena arena; /* for `fields`, `missing` and `summary` */
	struct penstock_engine *engine;
	struct traffic_fields fields;
	struct missing_fields missing;
	struct reorder *reorder;
	struct in_flight in_flight;
	struct logged_receipts receipts;
	bool follows_requests; /* to their ends, through `in_flight` */
	struct replay_summary summary;
	struct comparison *comparison;                       /* or NULL */
	struct timeline traffic_timeline, compared_timeline; /* for the plots of --html */
	struct progress_bar progress;
	int64_t latest_ns;
	uint64_t latest_line;
	struct traffic traffic;

	size_t batched, attributes_used;
	struct penstock_job jobs[BATCH];
	struct penstock_attribute attributes[2 * RECORD_VALUES_MAX];
};

static void note_answer(void *context, uint64_t line, int64_t time_ns, const struct penstock_answer *answer)
{
	struct replay *replay = context;
	struct traffic *traffic = &replay->traffic;
	if (traffic->status != EXIT_OK)
		return;
	if (answer->status == -EINVAL) {
		traffic_reject(traffic, line, "%s", answer->problem);
	} else if (answer->status) {
		traffic_fail(traffic, EXIT_FAILED, "line %" PRIu64 ": %s", line, answer->problem);
	} else {
		if (replay->options.decisions && !replay->summary.all.requests)
			decisions_print_header();
		if (replay->options.decisions)
			decisions_print_row(line, time_ns, answer);
		summary_add(&replay->summary, time_ns, answer);
		if (replay->comparison)
			comparison_add(replay->comparison, time_ns, answer);
		if (replay->options.html_path)
			html_count(&replay->traffic_timeline, time_ns, answer);
	}
}

/* There is no store and these requests never wait, so every job is answered at once. */
static void decide_batch(struct replay *replay)
{
	struct penstock_job *jobs[BATCH];
	for (size_t i = 0; i < replay->batched; i++)
		jobs[i] = &replay->jobs[i];
	penstock_submit(replay->in_flight.caller, jobs, replay->batched);
	for (struct penstock_job *job = replay->jobs; job < replay->jobs + replay->batched; job++) {
		const struct packed_request *packed = job->context;
		note_answer(replay, packed->line, packed->time_ns, &job->answer);
		penstock_finish(job);
	}
	replay->batched = replay->attributes_used = 0;
}

/* A decision log has the times at which requests went ahead, and lines of their own for how they ended. */
static void decide_logged(struct replay *replay, struct penstock_job *job)
{
	const struct packed_request *packed = job->context;
	if (logged_receipts_settle(&replay->receipts, &replay->fields, packed, replay->in_flight.caller))
		return;
	penstock_submit(replay->in_flight.caller, &job, 1);
	note_answer(replay, packed->line, packed->time_ns, &job->answer);
	logged_receipts_keep(&replay->receipts, &replay->fields, packed, job);
	penstock_finish(job);
}

static void decide(struct replay *replay, const struct packed_request *packed)
{
	struct traffic *traffic = &replay->traffic;
	struct penstock_job *job = &replay->jobs[replay->batched];
	const uint64_t line = packed->line;
	job->context = (void *)packed;
	job->request = (struct penstock_request){
		/* A log's attributes come from the client, except for the response size, which may validly be 0. */
		.from_client = traffic->format == TRAFFIC_ACCESS_LOG && traffic->log.bytes == FIELD_UNUSED,
		.has_time = true,
		.unix_ns = packed->time_ns,
	};
	struct recorded_result recorded;
	struct field_value bad_value;
	const char *problem = payload_unpack(&replay->fields, packed, replay->attributes + replay->attributes_used,
	                                     &job->request, &recorded, &bad_value);
	if (problem) {
		decide_batch(replay);
		traffic_reject(traffic, line, "the %s \"%s\" %s", replay->fields.names[bad_value.field].bytes,
		               printable(bad_value.text).text, problem);
	} else if (traffic->format == TRAFFIC_DECISION_LOG) {
		decide_logged(replay, job);
	} else if (!replay->follows_requests) {
		replay->attributes_used += job->request.attribute_count;
		if (++replay->batched == BATCH || replay->attributes_used > RECORD_VALUES_MAX)
			decide_batch(replay);
	} else if (!in_flight_add(&replay->in_flight, &job->request, line, recorded)) {
		traffic_fail(traffic, EXIT_FAILED, "line %" PRIu64 ": out of memory", line);
	}
}

static bool decide_all(void *context, const struct packed_request *const *requests, size_t count)
{
	struct replay *replay = context;
	for (size_t i = 0; i < count && replay->traffic.status == EXIT_OK; i++)
		decide(replay, requests[i]);
	decide_batch(replay);
	return replay->traffic.status == EXIT_OK && !ferror_unlocked(stdout);
}

static bool check_order(struct replay *replay, const struct traffic_record *record)
{
	const int64_t behind_ns = replay->latest_ns - record->time_ns;
	if (behind_ns < 0) {
		replay->latest_ns = record->time_ns;
		replay->latest_line = record->line;
	}
	if (behind_ns <= replay->options.reorder_ns)
		return true;
	const int64_t behind_s = (behind_ns + PENSTOCK_SECOND - 1) / PENSTOCK_SECOND;
	return traffic_fail(&replay->traffic, EXIT_BAD_INPUT,
	                    "line %" PRIu64 " is earlier than line %" PRIu64 " by more than --reorder allows; sort the "
	                    "traffic by time, or give --reorder %" PRId64 "s or more",
	                    record->line, replay->latest_line, behind_s);
}

/* Returns: false, with the reason in the traffic unless it is the lack of memory or stdout's failure. */
static bool read_and_decide(struct replay *replay)
{
	struct traffic *traffic = &replay->traffic;
	const struct traffic_record *record = traffic_next(traffic);
	if (!record)
		return traffic_fail(traffic, EXIT_BAD_INPUT, "there is no readable request in it");
	if (traffic->format == TRAFFIC_CSV &&
	    !missing_fields_check(&replay->missing, replay->file.rules, traffic, &traffic->csv))
		return false;
	for (uint64_t count = 1; record; record = traffic_next(traffic), count++) {
		if (!check_order(replay, record) || !payload_pack(replay->reorder, &replay->fields, record))
			return false;
		missing_fields_note(&replay->missing, record);
		if (count % PROGRESS_EVERY == 0)
			progress_show(&replay->progress, input_part_read(traffic->input), record->line);
	}
	if (traffic->status != EXIT_OK)
		return false;
	if (!missing_fields_check(&replay->missing, replay->file.rules, traffic, NULL)) {
		traffic->damaged.count = 0; /* they lacked the cost, which the error already explains */
		return false;
	}
	if (!reorder_finish(replay->reorder))
		return false;
	in_flight_drain(&replay->in_flight);
	return replay->summary.all.requests || traffic_fail(traffic, EXIT_BAD_INPUT, "no request in it can be decided");
}

static void print_findings(FILE *out, const struct replay *replay, const struct key_policy *masks)
{
	summary_print(out, &replay->summary, replay->traffic.damaged.count, replay->engine, replay->options.top_keys,
	              masks);
	if (replay->comparison)
		comparison_print(out, replay->comparison);
}

static int write_html(const struct replay *replay)
{
	struct key_policy masks;
	char *findings = NULL;
	size_t length;
	FILE *text = ps_key_policy_read(&masks, replay->file.root) ? open_memstream(&findings, &length) : NULL;
	if (text)
		print_findings(text, replay, &masks);
	int status = EXIT_FAILED;
	if (text && fclose(text) == 0)
		status = html_write(&(struct html_report){ replay->file.rules, findings, &replay->traffic_timeline,
		                                           replay->comparison ? &replay->compared_timeline : NULL },
		                    replay->options.html_path);
	else
		print_error("out of memory");
	free(findings);
	ps_key_policy_free(&masks);
	return status;
}

static int report(struct replay *replay, bool finished)
{
	struct traffic *traffic = &replay->traffic;
	if (traffic_skips_damage(traffic))
		traffic_report_damage(traffic);
	if (traffic->status != EXIT_OK) {
		print_error("%s", traffic->error);
		return (int)traffic->status;
	}
	if (!finished) {
		if (!ferror(stdout))
			print_error("out of memory; a shorter --reorder needs less");
		return EXIT_FAILED;
	}
	missing_fields_report(&replay->missing, traffic);
	decision_log_report(&traffic->gaps, traffic->name);
	if (traffic->first_zoneless_line)
		print_error("%s: note: times with no offset, as on line %" PRIu64 ", were read as UTC", traffic->name,
		            traffic->first_zoneless_line);
	if (!replay->options.decisions)
		print_findings(stdout, replay, NULL);
	return replay->options.html_path ? write_html(replay) : EXIT_OK;
}

static bool start(struct replay *replay)
{
	/* A fixed secret, so that two runs agree even where a table is full. */
	static const unsigned char secret[PENSTOCK_SECRET_SIZE] = "penstock replay";
	const struct penstock_engine_options engine = { .secret = secret,
		                                        .local = true,
		                                        .only_refused_hot_keys = true,
		                                        .total_hot_keys = !replay->options.decisions ||
		                                                          replay->options.html_path };
	replay->reorder = reorder_new(replay->options.reorder_ns, decide_all, replay);
	return replay->reorder && !penstock_engine_new(replay->file.rules, &engine, &replay->engine) &&
	       !penstock_caller_new(replay->engine, NULL, &replay->in_flight.caller) &&
	       fields_init(&replay->fields, replay->file.rules, &replay->arena) &&
	       missing_fields_init(&replay->missing, &replay->fields, &replay->arena) &&
	       summary_init(&replay->summary, replay->file.rules, &replay->arena);
}

static void replay_free(struct replay *replay)
{
	replay->traffic.status = EXIT_FAILED; /* what is still in flight was cut short, and is not shown */
	in_flight_drain(&replay->in_flight);
	logged_receipts_free(&replay->receipts);
	input_close(replay->traffic.input);
	comparison_free(replay->comparison);
	ps_arena_free(&replay->arena);
	penstock_caller_free(replay->in_flight.caller);
	penstock_engine_free(replay->engine);
	reorder_free(replay->reorder);
	rule_file_free(&replay->file);
	free(replay);
}

static int play(struct replay *replay)
{
	bool finished = false;
	if (start(replay)) {
		replay->follows_requests =
		        replay->fields.status != FIELD_UNUSED || rules_recheck_after_wait(replay->file.rules);
		traffic_open(&replay->traffic, replay->options.traffic_path, &replay->fields);
		progress_start(&replay->progress, replay->options.decisions);
		finished = read_and_decide(replay);
		progress_clear(&replay->progress);
	}
	return report(replay, finished);
}

static int replay_run(const char *rules_path, const struct replay_options *options)
{
	struct replay *replay = calloc(1, sizeof *replay);
	if (!replay) {
		print_error("out of memory");
		return EXIT_FAILED;
	}
	replay->options = *options;
	replay->traffic_timeline.bin_ns = replay->compared_timeline.bin_ns = PENSTOCK_MILLISECOND;
	in_flight_init(&replay->in_flight, note_answer, replay);
	int status = rule_file_load(rules_path, &replay->file);
	if (status == EXIT_OK && options->compare)
		status = comparison_new(replay->file.rules, options->compared_rule, &replay->compared_timeline,
		                        &replay->comparison);
	if (status == EXIT_OK)
		status = play(replay);
	replay_free(replay);
	return status;
}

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
	return replay_run(argv[optind], &options);
}
