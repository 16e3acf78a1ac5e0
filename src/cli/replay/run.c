#include "cli/replay/run.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/replay/decisions.h"
#include "cli/replay/html.h"
#include "cli/replay/in_flight.h"
#include "cli/replay/missing_fields.h"
#include "cli/replay/payload.h"
#include "cli/replay/printable.h"
#include "cli/replay/progress.h"
#include "cli/replay/summary.h"

#define PROGRESS_EVERY 4096 /* requests */
#define BATCH 16            /* requests whose keys are fetched from memory together */

struct replay {
	const struct replay_options *options;
	struct penstock_rules *rules;
	struct penstock_engine *engine;
	struct penstock_caller *caller;
	struct traffic_fields fields;
	struct missing_fields missing;
	struct reorder *reorder;
	struct in_flight in_flight;
	bool follows_requests; /* to their ends, through `flights` */
	struct replay_summary summary;
	struct comparison *comparison; /* or NULL */
	struct html_report html;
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
		if (replay->options->decisions && !replay->summary.all.requests)
			decisions_print_header();
		if (replay->options->decisions)
			decisions_print_row(line, time_ns, answer);
		summary_add(&replay->summary, time_ns, answer);
		if (replay->comparison)
			comparison_add(replay->comparison, time_ns, answer);
		if (replay->options->html_path)
			html_report_add(&replay->html, time_ns, answer);
	}
}

/* There is no store and these requests never wait, so every job is answered at once. */
static void decide_batch(struct replay *replay)
{
	struct penstock_job *jobs[BATCH];
	for (size_t i = 0; i < replay->batched; i++)
		jobs[i] = &replay->jobs[i];
	penstock_submit(replay->caller, jobs, replay->batched);
	for (struct penstock_job *job = replay->jobs; job < replay->jobs + replay->batched; job++) {
		const struct packed_request *packed = job->context;
		note_answer(replay, packed->line, packed->time_ns, &job->answer);
		penstock_finish(job);
	}
	replay->batched = replay->attributes_used = 0;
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
	struct unpacked_request unpacked;
	payload_unpack(&replay->fields, packed, replay->attributes + replay->attributes_used, &job->request, &unpacked);
	if (unpacked.problem) {
		decide_batch(replay);
		traffic_reject(traffic, line, "the %s \"%s\" %s", replay->fields.names[unpacked.bad_value.field].bytes,
		               printable(unpacked.bad_value.text).text, unpacked.problem);
	} else if (!replay->follows_requests) {
		replay->attributes_used += job->request.attribute_count;
		if (++replay->batched == BATCH || replay->attributes_used > RECORD_VALUES_MAX)
			decide_batch(replay);
	} else if (!in_flight_add(&replay->in_flight, &job->request, line, unpacked.recorded)) {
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
	if (behind_ns <= replay->options->reorder_ns)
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
	if (traffic->format == TRAFFIC_CSV && !missing_fields_check_header(&replay->missing, replay->rules, traffic))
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
	if (!missing_fields_check(&replay->missing, replay->rules, traffic)) {
		traffic->damaged.count = 0; /* they lacked the cost, which the error already explains */
		return false;
	}
	if (!reorder_finish(replay->reorder))
		return false;
	in_flight_drain(&replay->in_flight);
	return replay->summary.all.requests || traffic_fail(traffic, EXIT_BAD_INPUT, "no request in it can be decided");
}

static void print_findings(FILE *out, const struct replay *replay, bool masks)
{
	summary_print(out, &replay->summary, replay->traffic.damaged.count, replay->engine, replay->options->top_keys,
	              masks ? &replay->options->key_policy : NULL);
	if (replay->comparison)
		comparison_print(out, replay->comparison);
}

static int write_html(const struct replay *replay)
{
	char *findings = NULL;
	size_t length;
	FILE *text = open_memstream(&findings, &length);
	if (text)
		print_findings(text, replay, true);
	int status = EXIT_FAILED;
	if (text && fclose(text) == 0)
		status = html_report_write(&replay->html, findings, replay->comparison, replay->options->html_path);
	else
		print_error("out of memory");
	free(findings);
	return status;
}

static int report(struct replay *replay, bool finished)
{
	struct traffic *traffic = &replay->traffic;
	if (traffic->format == TRAFFIC_ACCESS_LOG)
		damaged_lines_report(&traffic->damaged, traffic->name);
	if (traffic->status != EXIT_OK) {
		print_error("%s", traffic->error);
		return (int)traffic->status;
	}
	if (!finished) {
		if (!ferror(stdout))
			print_error("out of memory; a shorter --reorder needs less");
		return EXIT_FAILED;
	}
	missing_fields_report(&replay->missing, traffic->name);
	if (traffic->first_zoneless_line)
		print_error("%s: note: times with no offset, as on line %" PRIu64 ", were read as UTC", traffic->name,
		            traffic->first_zoneless_line);
	if (!replay->options->decisions)
		print_findings(stdout, replay, false);
	return replay->options->html_path ? write_html(replay) : EXIT_OK;
}

static bool start(struct replay *replay)
{
	/* A fixed secret, so that two runs agree even where a table is full. */
	static const unsigned char secret[PENSTOCK_SECRET_SIZE] = "penstock replay";
	const struct penstock_engine_options engine = { .secret = secret,
		                                        .local = true,
		                                        .only_refused_hot_keys = true,
		                                        .total_hot_keys = !replay->options->decisions ||
		                                                          replay->options->html_path };
	replay->reorder = reorder_new(replay->options->reorder_ns, decide_all, replay);
	return replay->reorder && !penstock_engine_new(replay->rules, &engine, &replay->engine) &&
	       !penstock_caller_new(replay->engine, NULL, &replay->caller) &&
	       fields_init(&replay->fields, replay->rules) &&
	       missing_fields_init(&replay->missing, &replay->fields, replay->rules) &&
	       summary_init(&replay->summary, replay->rules);
}

static void replay_free(struct replay *replay)
{
	replay->traffic.status = EXIT_FAILED; /* what is still in flight was cut short, and is not shown */
	in_flight_drain(&replay->in_flight);
	traffic_close(&replay->traffic);
	comparison_free(replay->comparison);
	html_report_destroy(&replay->html);
	summary_destroy(&replay->summary);
	missing_fields_destroy(&replay->missing);
	fields_destroy(&replay->fields);
	penstock_caller_free(replay->caller);
	penstock_engine_free(replay->engine);
	reorder_free(replay->reorder);
	free(replay);
}

static int play(struct replay *replay)
{
	bool finished = false;
	if (start(replay)) {
		replay->in_flight.caller = replay->caller;
		replay->follows_requests =
		        replay->fields.status != FIELD_UNUSED || rules_recheck_after_wait(replay->rules);
		traffic_open(&replay->traffic, replay->options->traffic_path, &replay->fields);
		progress_start(&replay->progress, replay->options->decisions);
		finished = read_and_decide(replay);
		progress_clear(&replay->progress);
	}
	return report(replay, finished);
}

int replay_run(struct penstock_rules *rules, const struct replay_options *options)
{
	struct replay *replay = calloc(1, sizeof *replay);
	if (!replay) {
		print_error("out of memory");
		return EXIT_FAILED;
	}
	replay->rules = rules;
	replay->options = options;
	in_flight_init(&replay->in_flight, note_answer, replay);
	if (options->html_path)
		html_report_init(&replay->html, rules);
	int status = options->compare ? comparison_new(rules, options->compared_rule, &replay->comparison) : EXIT_OK;
	if (status == EXIT_OK)
		status = play(replay);
	replay_free(replay);
	return status;
}
