#include "node/log/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/thread.h"

#define BATCH_NS (5 * PENSTOCK_MILLISECOND)
#define RETRY_NS (250 * PENSTOCK_MILLISECOND)
#define SYNC_NS PENSTOCK_SECOND
#define CLOSING_NS (2 * PENSTOCK_SECOND)

struct log_file {
	struct log_file_options options;
	char path[PATH_MAX];
	pthread_t thread;
	int queue_file; /* or -1 */

	/* Only the log's thread uses these. */
	int file;
	bool ends_midline;
	int64_t sync_due_ns; /* 0 if nothing needs to be synced */

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t changed;
	struct line_queue *queue;
	int next_file; /* or -1 */
	bool is_idle, is_closing, is_done, is_abandoned;
};

bool ps_log_path_read(const struct yaml_node *setting, char **path, struct penstock_error *error)
{
	const char *text;
	char resolved[PATH_MAX];
	if (!ps_yaml_text(setting, &text, error) || !ps_yaml_path(setting, resolved, sizeof(resolved), error))
		return false;
	if (text_is_one_of(penstock_text(text), NAMES("off", "false", "true")))
		return ps_yaml_fail(setting, error, "%s takes a file's name, or \"-\"; leave it out for no log",
		                    setting->name);
	*path = strdup(!strcmp(text, "-") ? text : resolved);
	return *path || ps_out_of_memory(error);
}

static void free_log(struct log_file *log)
{
	if (log->queue)
		ps_line_queue_close(log->queue);
	for (const int *file = (int[]){ log->file, log->next_file, log->queue_file }, *end = file + 3; file < end;
	     file++)
		if (*file >= 0)
			close(*file);
	free(log);
}

/* ---- The log's thread. Each of these is called with the lock held, and releases it around anything slow. ---- */

static void sync_file(struct log_file *log)
{
	if (!log->sync_due_ns)
		return;
	log->sync_due_ns = 0;
	pthread_mutex_unlock(&log->lock);
	fdatasync(log->file);
	pthread_mutex_lock(&log->lock);
}

static void switch_file(struct log_file *log)
{
	sync_file(log);
	struct stat old, new;
	const bool is_same = !fstat(log->file, &old) && !fstat(log->next_file, &new) && old.st_ino == new.st_ino;
	if (log->ends_midline && !is_same)
		ps_line_queue_drop_line(log->queue);
	log->ends_midline &= is_same;
	close(log->file);
	log->file = log->next_file;
	log->next_file = -1;
}

/* Returns: 0 or an errno. */
static int write_some(struct log_file *log)
{
	struct stat status;
	if (log->queue_file >= 0 && !fstat(log->file, &status))
		ps_line_queue_note_log(log->queue, &status);
	const struct penstock_text bytes = ps_line_queue_peek(log->queue);
	pthread_mutex_unlock(&log->lock);
	const ssize_t written = write(log->file, bytes.bytes, bytes.length);
	const int failure = written < 0 ? errno : 0;
	if (failure == EAGAIN) /* whoever made the pipe has set it not to block */
		poll(&(struct pollfd){ .fd = log->file, .events = POLLOUT }, 1, -1);
	pthread_mutex_lock(&log->lock);
	if (written <= 0)
		return failure == EAGAIN ? 0 : failure;
	log->ends_midline = bytes.bytes[written - 1] != '\n';
	ps_line_queue_remove(log->queue, (size_t)written);
	if (log->queue_file >= 0 && !log->sync_due_ns)
		log->sync_due_ns = system_monotonic_ns() + SYNC_NS;
	return 0;
}

static void report_loss(struct log_file *log)
{
	struct line_queue *queue = log->queue;
	if (!queue->lost_lines || !log->options.describe_loss)
		return;
	struct buffer line = { 0 };
	log->options.describe_loss(&line, queue->lost_lines);
	if (!line.failed && line_queue_length(queue) + line.length <= queue->capacity) {
		ps_line_queue_add(queue, buffer_text(&line), SIZE_MAX);
		queue->lost_lines = 0;
	}
	ps_buffer_free(&line);
}

/* New lines wake the thread only when it is idle. Otherwise they gather for one write. */
static void wait_for_work(struct log_file *log, int64_t pause_ns)
{
	if (pause_ns && !log->is_closing)
		wait_on(&log->changed, &log->lock, wait_deadline(pause_ns));
	if (line_queue_length(log->queue) || log->next_file >= 0 || log->is_closing)
		return;
	log->is_idle = true;
	if (log->sync_due_ns)
		wait_on(&log->changed, &log->lock, wait_deadline(SYNC_NS));
	else
		pthread_cond_wait(&log->changed, &log->lock);
	log->is_idle = false;
}

static void *run(void *argument)
{
	struct log_file *log = argument;
	pthread_mutex_lock(&log->lock);
	for (int failure = 0, reported = 0;; reported = failure) {
		if (log->next_file >= 0)
			switch_file(log);
		const bool is_last_try = log->is_closing;
		failure = line_queue_length(log->queue) ? write_some(log) : 0;
		if (failure && failure != reported && !log->is_abandoned)
			LOG_ERROR_TO(log->options.logger, "cannot write %s, so its lines wait: %s", log->options.name,
			             strerror(failure));
		if (!failure)
			report_loss(log);
		if (is_last_try && (failure || !line_queue_length(log->queue)))
			break;
		if (log->sync_due_ns <= system_monotonic_ns())
			sync_file(log);
		const bool is_behind = log->ends_midline || line_queue_length(log->queue) > log->queue->capacity / 16;
		wait_for_work(log, failure ? RETRY_NS : is_behind ? 0 : BATCH_NS);
	}
	sync_file(log);
	log->is_done = true;
	const bool is_abandoned = log->is_abandoned;
	pthread_cond_broadcast(&log->changed);
	pthread_mutex_unlock(&log->lock);
	if (is_abandoned)
		free_log(log);
	return NULL;
}

/* ---- Other threads ---- */

static int open_file(const char *path)
{
	return !strcmp(path, "-") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
	                          : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
}

/* The queue's file is hidden, so that a pattern for rotating the log does not match it. Returns: 0 or -errno. */
static int open_queue(struct log_file *log)
{
	struct stat status;
	if (!log->options.is_durable || lstat(log->path, &status) || !S_ISREG(status.st_mode)) {
		log->queue = ps_line_queue_new(log->options.queue_bytes);
		return log->queue ? 0 : -ENOMEM;
	}
	const char *name = basename(log->path);
	char path[sizeof(log->path) + sizeof("..queue")];
	snprintf(path, sizeof(path), "%.*s.%s.queue", (int)(name - log->path), log->path, name);
	log->queue_file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (log->queue_file < 0 || flock(log->queue_file, LOCK_EX | LOCK_NB))
		return errno == EWOULDBLOCK ? -EBUSY : -errno;
	if (!fstat(log->file, &status))
		log->queue = ps_line_queue_map(log->queue_file, log->options.queue_bytes, &status);
	return log->queue ? 0 : -errno;
}

int ps_log_file_open(const char *path, const struct log_file_options *options, struct log_file **log)
{
	struct log_file *made = malloc(sizeof(*made));
	if (!made)
		return -ENOMEM;
	*made = (struct log_file){ .options = *options,
		                   .queue_file = -1,
		                   .file = open_file(path),
		                   .lock = PTHREAD_MUTEX_INITIALIZER,
		                   .changed = PTHREAD_COND_INITIALIZER,
		                   .next_file = -1 };
	int code = made->file < 0 ? -errno : 0;
	snprintf(made->path, sizeof(made->path), "%s", path);
	if (code || (code = open_queue(made)) || (code = ps_thread_create(&made->thread, run, made)))
		free_log(made);
	else
		*log = made;
	return code;
}

void ps_log_file_write(struct log_file *log, struct penstock_text lines, size_t most)
{
	pthread_mutex_lock(&log->lock);
	const bool fits = ps_line_queue_add(log->queue, lines, most);
	if (log->is_idle)
		pthread_cond_broadcast(&log->changed);
	log->is_idle = false;
	pthread_mutex_unlock(&log->lock);
	if (!fits)
		LOG_ERROR_TO(log->options.logger, "lines of %s are lost: they come faster than the file takes them",
		             log->options.name);
}

void ps_log_file_reopen(struct log_file *log)
{
	const int file = open_file(log->path);
	if (file < 0) {
		LOG_ERROR_TO(log->options.logger, "cannot reopen %s %s: %s", log->options.name, log->path,
		             strerror(errno));
		return;
	}
	pthread_mutex_lock(&log->lock);
	if (log->next_file >= 0)
		close(log->next_file);
	log->next_file = file;
	pthread_cond_broadcast(&log->changed);
	pthread_mutex_unlock(&log->lock);
}

void ps_log_file_close(struct log_file *log)
{
	if (!log)
		return;
	const struct timespec deadline = wait_deadline(CLOSING_NS);
	pthread_mutex_lock(&log->lock);
	log->is_closing = true;
	pthread_cond_broadcast(&log->changed);
	while (!log->is_done && wait_on(&log->changed, &log->lock, deadline))
		;
	const bool is_done = log->is_done;
	log->is_abandoned = !is_done;
	if (line_queue_length(log->queue))
		LOG_WARNING_TO(log->options.logger, "%s is not taking its last lines, which %s", log->options.name,
		               log->queue_file >= 0 ? "wait for the next start" : "are lost if the program stops");
	if (!is_done)
		pthread_detach(log->thread);
	pthread_mutex_unlock(&log->lock);
	if (is_done) {
		pthread_join(log->thread, NULL);
		free_log(log);
	}
}
