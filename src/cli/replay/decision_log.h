/* Replays a decision log. Its refusals and charges are requests. A later line with the same id settles a request, so
 * each admitted one is kept as a receipt until then, or until its charges no longer count. */
#pragma once

#include <glib.h>

#include "cli/replay/payload.h"

/* What was in the log but cannot be replayed. */
struct decision_log_gaps {
	uint64_t actions, losses;
	const char *masked; /* the name of an attribute that is masked in some request, or NULL */
};

/* Whether a line of JSON is from a decision log. */
bool decision_log_recognise(struct penstock_text line);

/* Reads one line into the record, which stays empty unless the line is to be replayed.
 * Returns: NULL, or what is wrong with the line. */
const char *decision_log_parse(char *line, size_t length, const struct traffic_fields *fields,
                               struct traffic_record *record, struct decision_log_gaps *gaps);

void decision_log_report(const struct decision_log_gaps *gaps, const char *file_name);

/* Start zeroed. */
struct logged_receipts {
	GHashTable *by_id;
	size_t live_count; /* after the latest sweep for expired ones. The next is due at twice as many */
};

/* Keeps what is needed to settle a complete job, if it was admitted. */
void logged_receipts_keep(struct logged_receipts *receipts, const struct traffic_fields *fields,
                          const struct packed_request *packed, struct penstock_job *job);

/* Settles the request that a line refers to, unless the replay has refused it. Returns: false for a line that is a
 * request itself. */
bool logged_receipts_settle(struct logged_receipts *receipts, const struct traffic_fields *fields,
                            const struct packed_request *packed, struct penstock_caller *caller);

void logged_receipts_free(struct logged_receipts *receipts);
