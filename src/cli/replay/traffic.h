/* Reads the requests of an access log, a CSV file, JSON Lines or a decision log, in file order. The format is detected
 * from the content. */
#pragma once

#include "cli/common/errors.h"
#include "cli/replay/access_log.h"
#include "cli/replay/csv.h"
#include "cli/replay/decision_log.h"

#define DAMAGED_LINES_LISTED_MAX 100

/* The lines of a log that could not be parsed or decided. */
struct damaged_lines {
	uint64_t count;
	struct damaged_line {
		uint64_t number;
		char cause[160];
	} listed[DAMAGED_LINES_LISTED_MAX];
};

enum traffic_format {
	TRAFFIC_UNKNOWN,
	TRAFFIC_ACCESS_LOG,
	TRAFFIC_CSV,
	TRAFFIC_JSON_LINES,
	TRAFFIC_DECISION_LOG,
};

struct traffic {
	const char *name; /* for messages */
	const struct traffic_fields *fields;
	struct line_reader *input;
	enum traffic_format format;
	uint64_t first_zoneless_line; /* with a time that has no offset; 0 for none */
	struct damaged_lines damaged;

	enum exit_status status; /* once it is not EXIT_OK, `error` says why and reading has stopped */
	char error[1024];

	struct access_log_parser log;
	struct csv csv;
	struct decision_log_gaps gaps;
	struct traffic_record record;
};

/* `traffic` starts zeroed. path: "-" for stdin. A failure is left in its status. The caller closes `input`. */
void traffic_open(struct traffic *traffic, const char *path, const struct traffic_fields *fields);

/* Returns: the next request, which lasts until the next call, or NULL at the end or on a failure. */
const struct traffic_record *traffic_next(struct traffic *traffic);

/* A log may hold a line that a crash cut short, but other files are made for the purpose. */
static inline bool traffic_skips_damage(const struct traffic *traffic)
{
	return traffic->format != TRAFFIC_CSV && traffic->format != TRAFFIC_JSON_LINES;
}

/* Reports a line that cannot be decided. In a log it is counted as damaged and skipped; in the other formats it
 * stops the replay. Returns: whether to go on. */
__attribute__((format(printf, 3, 4))) bool traffic_reject(struct traffic *traffic, uint64_t line, const char *format,
                                                          ...);

/* Lists the damaged lines on stderr. */
void traffic_report_damage(struct traffic *traffic);

/* Stop with "NAME: message", unless it has stopped already. Returns: false. */
__attribute__((format(printf, 3, 4))) bool traffic_fail(struct traffic *traffic, enum exit_status status,
                                                        const char *format, ...);
