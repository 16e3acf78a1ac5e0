#include "cli/replay/traffic.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/common/format.h"
#include "rules/value/date.h"
#include "rules/value/quantity.h"
#include "util/json_reader.h"

/* How many lines of titles may stand above a CSV header. */
#define TITLE_LINES_MAX 20

/* Unix times in milliseconds, microseconds or nanoseconds have this many digits or more; those in seconds have 10. */
#define FINER_UNIT_DIGITS 12

#define DAY_NUMBER_OF_2000 36526
#define DAY_NUMBER_OF_2100 73051

bool traffic_fail(struct traffic *traffic, enum exit_status status, const char *format, ...)
{
	if (traffic->status != EXIT_OK)
		return false;
	traffic->status = status;
	const int start = snprintf(traffic->error, sizeof traffic->error, "%.300s: ", traffic->name);
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(traffic->error + start, sizeof traffic->error - (size_t)start, format, arguments);
	va_end(arguments);
	return false;
}

bool traffic_reject(struct traffic *traffic, uint64_t line, const char *format, ...)
{
	char cause[512];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	if (!traffic_skips_damage(traffic))
		return traffic_fail(traffic, EXIT_BAD_INPUT, "line %" PRIu64 ": %s", line, cause);
	if (traffic->damaged.count++ < DAMAGED_LINES_LISTED_MAX) {
		struct damaged_line *entry = &traffic->damaged.listed[traffic->damaged.count - 1];
		entry->number = line;
		g_strlcpy(entry->cause, cause, sizeof entry->cause);
	}
	return true;
}

static int compare_numbers(const void *left, const void *right)
{
	const struct damaged_line *a = left, *b = right;
	return (a->number > b->number) - (a->number < b->number);
}

void traffic_report_damage(struct traffic *traffic)
{
	struct damaged_lines *damaged = &traffic->damaged;
	const size_t listed = MIN(damaged->count, DAMAGED_LINES_LISTED_MAX);
	qsort(damaged->listed, listed, sizeof *damaged->listed, compare_numbers);
	for (size_t i = 0; i < listed; i++)
		print_error("%s: line %" PRIu64 " is damaged and was skipped: %s", traffic->name,
		            damaged->listed[i].number, damaged->listed[i].cause);
	if (damaged->count > listed)
		print_error("%s: %" PRIu64 " more damaged lines were skipped", traffic->name, damaged->count - listed);
}

void traffic_open(struct traffic *traffic, const char *path, const struct traffic_fields *fields)
{
	traffic->name = strcmp(path, "-") ? path : "stdin";
	traffic->fields = fields;
	access_log_init(&traffic->log, fields);
	traffic->input = input_open(path);
	if (!traffic->input)
		traffic_fail(traffic, errno == ENOMEM ? EXIT_FAILED : EXIT_BAD_INPUT, "%s", strerror(errno));
}

/* A spreadsheet date that has lost its format is a count of days since 1900, with 5 decimals or with as many as a whole
 * second needs. Times that count seconds from 0 pass through the same range, so only the first rows are checked. */
static bool is_day_number(const struct traffic *traffic, struct penstock_text text, int64_t ns)
{
	if (traffic->record.line > TITLE_LINES_MAX + 2 || traffic->format != TRAFFIC_CSV ||
	    ns / PENSTOCK_SECOND < DAY_NUMBER_OF_2000 || ns / PENSTOCK_SECOND >= DAY_NUMBER_OF_2100)
		return false;
	text_cut(&text, '.');
	const int64_t day_s = PENSTOCK_DAY / PENSTOCK_SECOND;
	const bool is_whole_second = (ns % PENSTOCK_SECOND + 1) * day_s % PENSTOCK_SECOND <= 2 * day_s;
	return (text.length == 5 || (text.length >= 9 && is_whole_second)) && text.bytes[text.length - 1] != '0';
}

/* Returns: NULL, or what is wrong with the text. */
static const char *parse_time(struct traffic *traffic, struct penstock_text text, int64_t *ns)
{
	const bool has_dashes = text.length >= sizeof "2027-06-18" - 1 && text.bytes[4] == '-';
	if (!has_dashes && !ps_parse_seconds(text, ns))
		return is_day_number(traffic, text, *ns) ? "looks like a spreadsheet's day number; give the column the "
		                                           "format yyyy-mm-dd hh:mm:ss, "
		                                           "or if it is seconds, end it with a 0"
		                                         : NULL;
	bool has_offset;
	const char *problem = ps_parse_time(text, ns, &has_offset);
	if (!problem && !has_offset && !traffic->first_zoneless_line)
		traffic->first_zoneless_line = traffic->record.line;
	if (!problem || access_log_time(&traffic->log, text, ns))
		return NULL;
	if (has_dashes)
		return problem;
	size_t digits = 0;
	while (digits < text.length && is_digit(text.bytes[digits]))
		digits++;
	if (digits >= FINER_UNIT_DIGITS)
		return "is too large for Unix seconds; if it counts milliseconds or less, convert it to seconds";
	return "is neither ISO 8601 (2027-06-18T09:50:00Z) nor Unix seconds (1813312200.25)";
}

/* Returns: whether the record has a valid time. */
static bool read_time(struct traffic *traffic)
{
	struct traffic_record *record = &traffic->record;
	struct penstock_text time = { 0 };
	size_t count = 0;
	for (size_t i = 0; i < record->count; i++)
		if (record->values[i].field == traffic->fields->time && !count++)
			time = record->values[i].text;
	if (count > 1 || !time.length) {
		traffic_reject(traffic, record->line, "`time` is %s", count > 1 ? "given twice" : "missing");
		return false;
	}
	const char *problem = parse_time(traffic, time, &record->time_ns);
	if (problem)
		traffic_reject(traffic, record->line, "the time \"%s\" %s", printable(time).text, problem);
	return !problem;
}

static void add_json_value(void *context, struct penstock_text name, struct penstock_text value)
{
	struct traffic *traffic = context;
	record_add(&traffic->record, fields_find(traffic->fields, name), value.bytes ? value : penstock_text(""));
}

/* Returns: whether the line gave a request. */
static bool parse_line(struct traffic *traffic, const struct input_line *line)
{
	struct traffic_record *record = &traffic->record;
	record->line = line->number;
	record->count = 0;
	const char *problem;
	if (traffic->format == TRAFFIC_JSON_LINES) {
		size_t offset;
		problem = ps_json_flatten(line->bytes, line->length, add_json_value, traffic, &offset);
		if (problem)
			return traffic_reject(traffic, line->number,
			                      "%s (column %zu); JSON Lines has one object on each line", problem,
			                      offset + 1);
	} else if (traffic->format == TRAFFIC_DECISION_LOG) {
		problem = decision_log_parse(line->bytes, line->length, traffic->fields, record, &traffic->gaps);
		if (!problem && !record->count)
			return false;
	} else if (traffic->format == TRAFFIC_CSV) {
		problem = csv_parse(&traffic->csv, traffic->input, line, record);
		if (!problem && !record->count)
			return false;
	} else {
		problem = access_log_parse(&traffic->log, line, record);
	}
	if (record->count > RECORD_VALUES_MAX)
		problem = "the rules read more than 4096 of its values";
	if (problem) {
		traffic_reject(traffic, line->number, "%s", problem);
		return false;
	}
	return traffic->format == TRAFFIC_ACCESS_LOG || read_time(traffic);
}

static bool opens_json(struct penstock_text text, char bracket, char next)
{
	if (!text_take(&text, bracket))
		return false;
	text = text_trim(text);
	return !text.length || text.bytes[0] == next;
}

/* Until the format is known, each line that fits none counts as damaged. Returns: whether the line holds a request. */
static bool detect_format(struct traffic *traffic, struct input_line line)
{
	const struct penstock_text text = text_trim((struct penstock_text){ line.bytes, line.length });
	const uint64_t unread = traffic->damaged.count;
	if (!unread && opens_json(text, '[', '{'))
		return traffic_fail(traffic, EXIT_BAD_INPUT,
		                    "this is a JSON array, not JSON Lines; `jq -c '.[]'` puts one object on each line");
	if (unread <= TITLE_LINES_MAX && opens_json(text, '{', '"')) {
		traffic->format = decision_log_recognise(text) ? TRAFFIC_DECISION_LOG : TRAFFIC_JSON_LINES;
		return !unread ||
		       traffic_reject(traffic, traffic->damaged.listed[0].number, "a JSON object is expected");
	}
	if (access_log_recognise(line)) {
		traffic->format = TRAFFIC_ACCESS_LOG;
		return true;
	}
	if (unread <= TITLE_LINES_MAX && csv_read_header(&traffic->csv, traffic->fields, line)) {
		traffic->format = TRAFFIC_CSV;
		traffic->damaged.count = 0;
	} else {
		traffic_reject(traffic, line.number, "it is not a line of an access log");
	}
	return false;
}

static bool is_blank(const struct input_line *line)
{
	return !text_trim((struct penstock_text){ line->bytes, line->length }).length;
}

static void reach_end(struct traffic *traffic)
{
	if (traffic->format != TRAFFIC_UNKNOWN || !traffic->damaged.count)
		return;
	traffic->damaged.count = 0;
	traffic_fail(
	        traffic, EXIT_BAD_INPUT,
	        "nothing is readable: it is not an access log (common or combined), nor CSV with a `time` column in "
	        "its header, nor JSON Lines");
}

const struct traffic_record *traffic_next(struct traffic *traffic)
{
	while (traffic->status == EXIT_OK) {
		struct input_line line;
		const enum input_status status = input_next(traffic->input, &line);
		if (status == INPUT_END) {
			reach_end(traffic);
			break;
		}
		if (status == INPUT_TOO_LONG)
			traffic_reject(traffic, line.number, "it is longer than 1 MiB");
		else if (status != INPUT_LINE)
			traffic_fail(traffic, status == INPUT_BAD ? EXIT_BAD_INPUT : EXIT_FAILED,
			             "line %" PRIu64 ": %s", line.number, input_problem(traffic->input));
		else if (is_blank(&line) || (traffic->format == TRAFFIC_UNKNOWN && !detect_format(traffic, line)))
			continue;
		else if (parse_line(traffic, &line))
			return &traffic->record;
	}
	return NULL;
}
