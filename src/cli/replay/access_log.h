/* Parses the common and combined log formats of nginx and Apache, with any fields after them. */
#pragma once

#include "cli/replay/input.h"
#include "cli/replay/record.h"

#define LOG_TIME_LENGTH (sizeof "17/May/2015:10:05:03 +0000" - 1)

struct access_log_parser {
	const struct traffic_fields *fields;
	size_t ip, user, method, path, host, status, bytes, referer, user_agent;

	/* A cache of the last day and zone that were converted, since consecutive lines nearly always share them. */
	char day_text[LOG_TIME_LENGTH];
	int64_t midnight_s;
};

void access_log_init(struct access_log_parser *log, const struct traffic_fields *fields);

/* Returns: whether the line starts as a log line does, up to its request. */
bool access_log_recognise(struct input_line line);

/* Sets the record's time too. Returns: NULL, or a static phrase that says how the line is damaged. */
const char *access_log_parse(struct access_log_parser *log, const struct input_line *line,
                             struct traffic_record *record);

/* Parses a time in the access log's format. Returns: false if it is not one. */
bool access_log_time(struct access_log_parser *log, struct penstock_text text, int64_t *unix_ns);
