#include "server/base/watch.h"

#include <glib.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOOK_MS 250

static struct file_stamp stamp_of(const char *path)
{
	struct stat status;
	if (stat(path, &status))
		return (struct file_stamp){ 0 };
	return (struct file_stamp){ (int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size,
		                    status.st_ctim.tv_sec, status.st_ctim.tv_nsec };
}

/* A writer may pause for any time with half the file written. The folder is watched, so that a new file's first writes
 * are seen too. Returns: whether the file has been written to and not yet closed. */
static bool is_being_written(struct watch *watch)
{
	g_autofree char *target = realpath(watch->path, NULL);
	g_autofree char *folder = g_path_get_dirname(target ? target : watch->path);
	g_autofree char *name = g_path_get_basename(target ? target : watch->path);
	const int place = inotify_add_watch(watch->events, folder, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO);
	if (place != watch->place)
		inotify_rm_watch(watch->events, watch->place);
	watch->is_being_written &= place == watch->place;
	watch->place = place;
	alignas(struct inotify_event) char bytes[4096];
	for (ssize_t length; (length = read(watch->events, bytes, sizeof(bytes))) > 0;)
		for (const char *at = bytes; at < bytes + length;) {
			const struct inotify_event *event = (const void *)at;
			if (event->mask & IN_Q_OVERFLOW ||
			    (event->wd == place && event->len && !strcmp(event->name, name)))
				watch->is_being_written = event->mask & IN_MODIFY;
			at += sizeof(*event) + event->len;
		}
	return watch->is_being_written;
}

static void look(uv_timer_t *timer)
{
	struct watch *watch = CONTAINER_OF(timer, struct watch, timer);
	const struct file_stamp stamp = stamp_of(watch->path);
	const bool has_settled = !memcmp(&stamp, &watch->latest, sizeof(stamp));
	watch->latest = stamp;
	if (is_being_written(watch) || !has_settled || !memcmp(&stamp, &watch->known, sizeof(stamp)))
		return;
	watch->known = stamp;
	watch->changed(watch);
}

void watch_init(struct watch *watch, const char *path, void (*changed)(struct watch *watch))
{
	*watch = (struct watch){ .path = path, .changed = changed, .known = stamp_of(path) };
}

void watch_start(struct watch *watch, struct loop *loop)
{
	watch->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	is_being_written(watch);
	uv_timer_init(&loop->uv, &watch->timer);
	uv_timer_start(&watch->timer, look, LOOK_MS, LOOK_MS);
}

void watch_stop(struct watch *watch)
{
	uv_close((uv_handle_t *)&watch->timer, NULL);
	close(watch->events);
}
