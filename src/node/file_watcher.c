#include "node/file_watcher.h"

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
static bool is_being_written(struct file_watcher *watcher)
{
	g_autofree char *target = realpath(watcher->path, NULL);
	g_autofree char *folder = g_path_get_dirname(target ? target : watcher->path);
	g_autofree char *name = g_path_get_basename(target ? target : watcher->path);
	const int place = inotify_add_watch(watcher->events, folder, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO);
	if (place != watcher->place)
		inotify_rm_watch(watcher->events, watcher->place);
	watcher->is_being_written &= place == watcher->place;
	watcher->place = place;
	alignas(struct inotify_event) char bytes[4096];
	for (ssize_t length; (length = read(watcher->events, bytes, sizeof(bytes))) > 0;)
		for (const char *at = bytes; at < bytes + length;) {
			const struct inotify_event *event = (const void *)at;
			if (event->mask & IN_Q_OVERFLOW ||
			    (event->wd == place && event->len && !strcmp(event->name, name)))
				watcher->is_being_written = event->mask & IN_MODIFY;
			at += sizeof(*event) + event->len;
		}
	return watcher->is_being_written;
}

static void look(uv_timer_t *timer)
{
	struct file_watcher *watcher = CONTAINER_OF(timer, struct file_watcher, timer);
	const struct file_stamp stamp = stamp_of(watcher->path);
	const bool has_settled = !memcmp(&stamp, &watcher->latest, sizeof(stamp));
	watcher->latest = stamp;
	if (is_being_written(watcher) || !has_settled || !memcmp(&stamp, &watcher->known, sizeof(stamp)))
		return;
	watcher->known = stamp;
	watcher->changed(watcher);
}

void ps_file_watcher_init(struct file_watcher *watcher, const char *path, void (*changed)(struct file_watcher *watcher))
{
	*watcher = (struct file_watcher){ .path = path, .changed = changed, .known = stamp_of(path) };
}

void ps_file_watcher_start(struct file_watcher *watcher, struct loop *loop)
{
	watcher->events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	is_being_written(watcher);
	uv_timer_init(&loop->uv, &watcher->timer);
	uv_timer_start(&watcher->timer, look, LOOK_MS, LOOK_MS);
}

void ps_file_watcher_stop(struct file_watcher *watcher)
{
	uv_close((uv_handle_t *)&watcher->timer, NULL);
	close(watcher->events);
}
