/* A log that a thread of its own writes, so that a slow disk or a full pipe holds up no request. Lines wait in a queue
 * until the file takes them, and are lost only if that queue is full. */
#pragma once

#include "node/log/line_queue.h"
#include "rules/yaml/document.h"
#include "util/buffer.h"
#include "util/log.h"

struct log_file_options {
	const char *name; /* for messages, such as "the access log". It is not copied */
	struct logger *logger;
	size_t queue_bytes;
	/* If the log is a regular file, the queue is kept in a file beside it, and the log is synced every second. Only
	 * one process can then have it open. */
	bool is_durable;
	/* Optional. Appends the line by which the log reports lost lines. It runs on the log's thread. */
	void (*describe_loss)(struct buffer *out, uint64_t lines);
};

struct log_file;

/* Reads the setting that names a log. *path is "-" for standard output, and the caller frees it. */
bool ps_log_path_read(const struct yaml_node *setting, char **path, struct penstock_error *error);

/* Returns: 0, -EBUSY if another process has the durable log open, or another -errno. */
int ps_log_file_open(const char *path, const struct log_file_options *options, struct log_file **log);

/* Opens the path again, after the file was rotated. If that fails, the old file stays in use. */
void ps_log_file_reopen(struct log_file *log);

/* From any thread. The lines count as lost if more than `most` bytes would then be waiting. */
void ps_log_file_write(struct log_file *log, struct penstock_text lines, size_t most);

/* Waits up to two seconds for the last lines to be written. After that the log's thread goes on alone. NULL is fine. */
void ps_log_file_close(struct log_file *log);
