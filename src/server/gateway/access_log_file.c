/* Writes the access log's lines on a thread of its own, so that a slow disk or a full pipe holds up no request. */
#include "server/gateway/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"

#define WAITING_BYTES_MAX (64 << 20)
#define KEPT_BYTES_MAX (1 << 20)
#define CLOSING_S 2

struct log_writer {
	pthread_t thread;
	int file;
	bool ends_midline; /* a write was cut short */

	pthread_mutex_t lock; /* over the rest */
	pthread_cond_t changed;
	struct buffer waiting;
	int next_file; /* or -1 */
	bool is_closing, is_done, is_abandoned;
};

static void free_log_writer(struct log_writer *writer)
{
	close(writer->file);
	ps_buffer_free(&writer->waiting);
	free(writer);
}

static bool write_all(struct log_writer *writer, struct penstock_text bytes)
{
	while (bytes.length) {
		const ssize_t written = write(writer->file, bytes.bytes, bytes.length);
		if (written < 0 && errno == EAGAIN) /* whoever made the pipe has set it not to block */
			poll(&(struct pollfd){ .fd = writer->file, .events = POLLOUT }, 1, -1);
		else if (written < 0 && errno != EINTR)
			return false;
		if (written > 0) {
			writer->ends_midline = bytes.bytes[written - 1] != '\n';
			bytes = text_from(bytes, (size_t)written);
		}
	}
	return true;
}

/* Swaps the waiting lines for the empty buffer. Returns: false once the writer is closing and no line waits. */
static bool take_lines(struct log_writer *writer, struct buffer *lines)
{
	pthread_mutex_lock(&writer->lock);
	while (!writer->waiting.length && writer->next_file < 0 && !writer->is_closing)
		pthread_cond_wait(&writer->changed, &writer->lock);
	const struct buffer emptied = *lines;
	*lines = writer->waiting;
	writer->waiting = emptied;
	const int next_file = writer->next_file;
	writer->next_file = -1;
	const bool goes_on = lines->length || !writer->is_closing;
	pthread_mutex_unlock(&writer->lock);
	if (next_file >= 0) {
		close(writer->file);
		writer->file = next_file;
	}
	return goes_on;
}

static void *run(void *argument)
{
	struct log_writer *writer = argument;
	struct buffer lines = { 0 };
	while (take_lines(writer, &lines)) {
		if ((writer->ends_midline && !write_all(writer, TEXT("\n"))) || !write_all(writer, buffer_text(&lines)))
			LOG_ERROR("lines of the access log are lost: %s", strerror(errno));
		lines.length = 0;
		if (lines.capacity > KEPT_BYTES_MAX)
			ps_buffer_free(&lines);
	}
	ps_buffer_free(&lines);
	pthread_mutex_lock(&writer->lock);
	writer->is_done = true;
	const bool is_abandoned = writer->is_abandoned;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	if (is_abandoned)
		free_log_writer(writer);
	return NULL;
}

static int open_file(const char *path)
{
	return !strcmp(path, "-") ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
	                          : open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
}

int access_log_open(struct access_log *log, const struct access_log_settings *settings)
{
	*log = (struct access_log){ .settings = settings };
	const int file = open_file(settings->path);
	if (file < 0)
		return -errno;
	struct log_writer *writer = malloc(sizeof(*writer));
	if (!writer) {
		close(file);
		return -ENOMEM;
	}
	*writer = (struct log_writer){
		.file = file, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .next_file = -1
	};
	const int error = pthread_create(&writer->thread, NULL, run, writer);
	if (error)
		free_log_writer(writer);
	else
		log->writer = writer;
	return -error;
}

void access_log_write(struct access_log *log, struct penstock_text lines)
{
	struct log_writer *writer = log->writer;
	pthread_mutex_lock(&writer->lock);
	const bool fits = writer->waiting.length < WAITING_BYTES_MAX && buffer_reserve(&writer->waiting, lines.length);
	if (fits)
		buffer_append(&writer->waiting, lines);
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	if (!fits)
		LOG_ERROR("lines of the access log are lost: they come faster than the file takes them");
}

void access_log_reopen(struct access_log *log)
{
	struct log_writer *writer = log->writer;
	const int file = open_file(log->settings->path);
	if (file < 0) {
		LOG_ERROR("cannot reopen the access log %s: %s", log->settings->path, strerror(errno));
		return;
	}
	pthread_mutex_lock(&writer->lock);
	if (writer->next_file >= 0)
		close(writer->next_file);
	writer->next_file = file;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

void access_log_close(struct access_log *log)
{
	struct log_writer *writer = log->writer;
	if (!writer)
		return;
	const struct timespec deadline = wait_deadline(CLOSING_S * PENSTOCK_SECOND);
	pthread_mutex_lock(&writer->lock);
	writer->is_closing = true;
	pthread_cond_broadcast(&writer->changed);
	while (!writer->is_done && wait_on(&writer->changed, &writer->lock, deadline))
		;
	const bool is_done = writer->is_done;
	writer->is_abandoned = !is_done;
	if (!is_done) {
		LOG_WARNING("the access log is not taking its last lines, which are lost if the program stops");
		pthread_detach(writer->thread);
	}
	pthread_mutex_unlock(&writer->lock);
	if (is_done) {
		pthread_join(writer->thread, NULL);
		free_log_writer(writer);
	}
}
