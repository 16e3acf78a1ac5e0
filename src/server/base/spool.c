#include "server/base/spool.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "server/base/log.h"
#include "util/buffer.h"
#include "util/clock.h"

#define WAITING_BYTES_MAX (64 << 20)
#define KEPT_BYTES_MAX (1 << 20)
#define CLOSING_S 2

struct spool {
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

static void free_spool(struct spool *spool)
{
	close(spool->file);
	ps_buffer_free(&spool->waiting);
	free(spool);
}

static void report_loss(const struct spool *spool, const char *cause)
{
	LOG_ERROR("lines of %s are lost: %s", spool->name, cause);
}

static bool write_all(struct spool *spool, struct penstock_text bytes)
{
	while (bytes.length) {
		const ssize_t written = write(spool->file, bytes.bytes, bytes.length);
		if (written < 0 && errno == EAGAIN) /* whoever made the pipe has set it not to block */
			poll(&(struct pollfd){ .fd = spool->file, .events = POLLOUT }, 1, -1);
		else if (written < 0 && errno != EINTR)
			return false;
		if (written > 0) {
			spool->ends_midline = bytes.bytes[written - 1] != '\n';
			bytes = text_from(bytes, (size_t)written);
		}
	}
	return true;
}

/* Returns: false once it is closing and nothing waits. */
static bool take_lines(struct spool *spool, struct buffer *lines)
{
	pthread_mutex_lock(&spool->lock);
	while (!spool->waiting.length && spool->next_file < 0 && !spool->is_closing)
		pthread_cond_wait(&spool->changed, &spool->lock);
	const struct buffer emptied = *lines;
	*lines = spool->waiting;
	spool->waiting = emptied;
	const int next_file = spool->next_file;
	spool->next_file = -1;
	const bool goes_on = lines->length || !spool->is_closing;
	pthread_mutex_unlock(&spool->lock);
	if (next_file >= 0) {
		close(spool->file);
		spool->file = next_file;
	}
	return goes_on;
}

static void *run(void *argument)
{
	struct spool *spool = argument;
	struct buffer lines = { 0 };
	while (take_lines(spool, &lines)) {
		if ((spool->ends_midline && !write_all(spool, TEXT("\n"))) || !write_all(spool, buffer_text(&lines)))
			report_loss(spool, strerror(errno));
		lines.length = 0;
		if (lines.capacity > KEPT_BYTES_MAX)
			ps_buffer_free(&lines);
	}
	ps_buffer_free(&lines);
	pthread_mutex_lock(&spool->lock);
	spool->is_done = true;
	const bool is_abandoned = spool->is_abandoned;
	pthread_cond_broadcast(&spool->changed);
	pthread_mutex_unlock(&spool->lock);
	if (is_abandoned)
		free_spool(spool);
	return NULL;
}

int spool_open(int file, const char *name, struct spool **spool)
{
	struct spool *made = malloc(sizeof(*made) + strlen(name) + 1);
	if (!made) {
		close(file);
		return -ENOMEM;
	}
	*made = (struct spool){
		.file = file, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .next_file = -1
	};
	memcpy(made->name, name, strlen(name) + 1);
	const int error = pthread_create(&made->thread, NULL, run, made);
	if (error)
		free_spool(made);
	else
		*spool = made;
	return -error;
}

void spool_write(struct spool *spool, struct penstock_text lines)
{
	pthread_mutex_lock(&spool->lock);
	const bool fits = spool->waiting.length < WAITING_BYTES_MAX && buffer_reserve(&spool->waiting, lines.length);
	if (fits)
		buffer_append(&spool->waiting, lines);
	pthread_cond_broadcast(&spool->changed);
	pthread_mutex_unlock(&spool->lock);
	if (!fits)
		report_loss(spool, "they come faster than the file takes them");
}

void spool_switch(struct spool *spool, int file)
{
	pthread_mutex_lock(&spool->lock);
	if (spool->next_file >= 0)
		close(spool->next_file);
	spool->next_file = file;
	pthread_cond_broadcast(&spool->changed);
	pthread_mutex_unlock(&spool->lock);
}

void spool_close(struct spool *spool)
{
	if (!spool)
		return;
	const struct timespec deadline = wait_deadline(CLOSING_S * PENSTOCK_SECOND);
	pthread_mutex_lock(&spool->lock);
	spool->is_closing = true;
	pthread_cond_broadcast(&spool->changed);
	for (int late = 0; !late && !spool->is_done;)
		late = pthread_cond_clockwait(&spool->changed, &spool->lock, CLOCK_MONOTONIC, &deadline);
	const bool is_done = spool->is_done;
	spool->is_abandoned = !is_done;
	if (!is_done) {
		LOG_WARNING("%s is not taking its last lines, which are lost if the program stops", spool->name);
		pthread_detach(spool->thread);
	}
	pthread_mutex_unlock(&spool->lock);
	if (is_done) {
		pthread_join(spool->thread, NULL);
		free_spool(spool);
	}
}
