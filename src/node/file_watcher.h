/* Notices changes to a file. It looks at the path again and again, since editors and Kubernetes replace a file, or a
 * link on the way to it, in place of writing to it. */
#pragma once

#include "net/loop.h"

/* What changes whenever the file does. It is all zero for a file that is missing. */
struct file_stamp {
	int64_t device, inode, size, changed_s, changed_ns;
};

struct file_watcher {
	const char *path;
	void (*changed)(struct file_watcher
	                        *watcher); /* once the file has also stopped changing, and its writer has closed it */
	uv_timer_t timer;
	int events; /* an inotify descriptor, or -1 */
	int place;  /* its watch on the file's folder */
	bool is_being_written;
	struct file_stamp known, latest;
};

/* Call it before the file is first read. */
void ps_file_watcher_init(struct file_watcher *watcher, const char *path,
                          void (*changed)(struct file_watcher *watcher));
void ps_file_watcher_start(struct file_watcher *watcher, struct loop *loop);
void ps_file_watcher_stop(struct file_watcher *watcher);
