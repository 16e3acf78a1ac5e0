/* The access log. A line is nginx's "combined" format, then name=value fields, which `penstock replay` reads too. */
#pragma once

#include "http/exchange.h"
#include "net/loop.h"
#include "node/log/log_file.h"

#define ACCESS_LOG_SETTING_NAMES "access_log", "access_log_attributes"

struct access_log_settings {
	char *path; /* NULL: no log. "-": standard output */
	struct penstock_text *attributes;
	size_t attribute_count;
};

/* Start zeroed, and free also after a failure. */
bool access_log_settings_read(struct access_log_settings *settings, const struct yaml_node *section,
                              const struct penstock_rules *rules, struct penstock_error *error);
void access_log_settings_free(struct access_log_settings *settings);

/* The file, which all workers share. */
struct access_log {
	const struct access_log_settings *settings;
	struct log_file *file; /* NULL if it could not be opened */
};

/* Returns: 0 or -errno. */
int access_log_open(struct access_log *log, const struct access_log_settings *settings);

/* One worker's lines, which it writes many at a time. */
struct access_writer {
	struct access_log *log;
	struct buffer lines;
	uv_timer_t timer;
	time_t stamp_s;
	char stamp[40];
};

/* What a request's line needs from earlier in its life. */
struct access_record {
	int64_t arrived_ns, decided_ns, started_ns; /* Unix time; 0 for what has not happened */
	struct buffer attributes;                   /* the fields for access_log_attributes */
};

/* For a request that has just arrived. The record is zeroed, or has been used. */
void access_record_begin(struct access_record *record);

void access_writer_init(struct access_writer *writer, struct access_log *log, struct loop *loop);
/* Writes what is left. The structure must outlive the loop's next turn. */
void access_writer_close(struct access_writer *writer);

/* Notes the time and the attributes of a request that is being decided. */
void access_record_decision(struct access_record *record, const struct access_log_settings *settings,
                            const struct penstock_request *request);

/* `answer` is NULL if the rules gave none. */
void access_writer_add(struct access_writer *writer, const struct exchange *exchange,
                       const struct access_record *record, const struct penstock_answer *answer);
