#include "node/file_watcher.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#define POLL_MS 250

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
	char target[PATH_MAX];
	if (!realpath(watcher->path, target))
		snprintf(target, sizeof(target), "%s", watcher->path);
	char *slash = strrchr(target, '/');
	const char *folder = !slash ? "." : slash == target ? "/" : target, *name = slash ? slash + 1 : target;
	if (slash)
		*slash = '\0';
	const int folder_watch = inotify_add_watch(watcher->inotify, folder, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO);
	if (folder_watch != watcher->folder_watch)
		inotify_rm_watch(watcher->inotify, watcher->folder_watch);
	watcher->is_being_written &= folder_watch == watcher->folder_watch;
	watcher->folder_watch = folder_watch;
	alignas(struct inotify_event) char bytes[4096];
	for (ssize_t length; (length = read(watcher->inotify, bytes, sizeof(bytes))) > 0;)
		for (const char *at = bytes; at < bytes + length;) {
			const struct inotify_event *event = (const void *)at;
			if (event->mask & IN_Q_OVERFLOW ||
			    (event->wd == folder_watch && event->len && !strcmp(event->name, name)))
				watcher->is_being_written = event->mask & IN_MODIFY;
			at += sizeof(*event) + event->len;
		}
	return watcher->is_being_written;
}

static void on_timer(uv_timer_t *timer)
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

void ps_file_watcher_open(struct file_watcher *watcher, struct loop *loop, const char *path,
                          void (*changed)(struct file_watcher *watcher))
{
	*watcher = (struct file_watcher){ .path = path,
		                          .changed = changed,
		                          .inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
		                          .known = stamp_of(path) };
	is_being_written(watcher);
	uv_timer_init(&loop->uv, &watcher->timer);
	uv_timer_start(&watcher->timer, on_timer, POLL_MS, POLL_MS);
}

void ps_file_watcher_close(struct file_watcher *watcher)
{
	if (!watcher->path)
		return;
	handle_close(&watcher->timer);
	close(watcher->inotify);
}
