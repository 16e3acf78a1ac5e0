#include "server/gateway/log_writer.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "util/buffer.h"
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
	char name[];
};

static void free_log_writer(struct log_writer *writer)
{
	close(writer->file);
	ps_buffer_free(&writer->waiting);
	free(writer);
}

static void report_loss(const struct log_writer *writer, const char *cause)
{
	LOG_ERROR("lines of %s are lost: %s", writer->name, cause);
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
			report_loss(writer, strerror(errno));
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

int log_writer_open(int file, const char *name, struct log_writer **writer)
{
	struct log_writer *made = malloc(sizeof(*made) + strlen(name) + 1);
	if (!made) {
		close(file);
		return -ENOMEM;
	}
	*made = (struct log_writer){
		.file = file, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .next_file = -1
	};
	memcpy(made->name, name, strlen(name) + 1);
	const int error = pthread_create(&made->thread, NULL, run, made);
	if (error)
		free_log_writer(made);
	else
		*writer = made;
	return -error;
}

void log_writer_write(struct log_writer *writer, struct penstock_text lines)
{
	pthread_mutex_lock(&writer->lock);
	const bool fits = writer->waiting.length < WAITING_BYTES_MAX && buffer_reserve(&writer->waiting, lines.length);
	if (fits)
		buffer_append(&writer->waiting, lines);
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
	if (!fits)
		report_loss(writer, "they come faster than the file takes them");
}

void log_writer_switch(struct log_writer *writer, int file)
{
	pthread_mutex_lock(&writer->lock);
	if (writer->next_file >= 0)
		close(writer->next_file);
	writer->next_file = file;
	pthread_cond_broadcast(&writer->changed);
	pthread_mutex_unlock(&writer->lock);
}

void log_writer_close(struct log_writer *writer)
{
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
		LOG_WARNING("%s is not taking its last lines, which are lost if the program stops", writer->name);
		pthread_detach(writer->thread);
	}
	pthread_mutex_unlock(&writer->lock);
	if (is_done) {
		pthread_join(writer->thread, NULL);
		free_log_writer(writer);
	}
}
