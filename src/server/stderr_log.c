#include "server/stderr_log.h"

#include <ctype.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"

#define WINDOW_S 10
#define MESSAGE_SIZE 1200

/* Writing to a full pipe would block the worker. A pipe that is not full has room for a whole line. */
static bool reader_keeps_up(void)
{
	return poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, 0) != 0;
}

/* Returns: whether the site may write now; then `skipped` counts the lines dropped since its last one. */
static bool may_write(struct log_site *site, uint64_t *skipped)
{
	const int64_t now_s = system_monotonic_ns() / PENSTOCK_SECOND;
	if (now_s >= site->window_ends_s) {
		site->window_ends_s = now_s + WINDOW_S;
		site->written = 0;
	}
	const bool allowed = site->written < site->lines_per_window && reader_keeps_up();
	*skipped = site->skipped;
	site->written += allowed;
	site->skipped = allowed ? 0 : site->skipped + 1;
	return allowed;
}

/* Returns: the end of the field, which takes at most twice the value's length besides its name and quotes. */
static char *put_quoted(char *out, const char *name, const char *value)
{
	out = stpcpy(stpcpy(out, name), "=\"");
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			*out++ = '\\';
		*out++ = (char)(*value == '\n' ? ' ' : iscntrl((unsigned char)*value) ? '?' : *value);
	}
	return stpcpy(out, "\"");
}

__attribute__((format(printf, 4, 0))) static void write_line(struct logger *logger, struct log_site *site,
                                                             const char *rule, const char *format, va_list values)
{
	(void)logger;
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	uint64_t skipped;
	pthread_mutex_lock(&lock);
	if (!may_write(site, &skipped)) {
		pthread_mutex_unlock(&lock);
		return;
	}

	char message[MESSAGE_SIZE], name[128], line[3 * MESSAGE_SIZE], *end = line;
	vsnprintf(message, sizeof(message), format, values);

	struct tm parts;
	const time_t now = system_unix_ns() / PENSTOCK_SECOND;
	end += strftime(end, 64, "time=%FT%TZ level=", gmtime_r(&now, &parts));
	end = stpcpy(end, site->level);
	if (site->event)
		end = stpcpy(stpcpy(end, " event="), site->event);
	if (rule && snprintf(name, sizeof(name), "%s", rule) > 0)
		end = put_quoted(end, " rule", name);
	end = put_quoted(end, " msg", message);
	if (skipped)
		snprintf(end, 32, " skipped=%" PRIu64, skipped);
	fprintf(stderr, "%s\n", line);
	pthread_mutex_unlock(&lock);
}

void stderr_log_install(void)
{
	ps_process_logger.write = write_line;
}
