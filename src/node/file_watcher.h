/* Notices changes to a file. It polls the path, because editors and Kubernetes do not write to a file: they replace it,
 * or a link on the way to it. inotify only tells whether a writer still has the file open. */
#pragma once

#include "net/loop.h"

/* What changes whenever the file does. It is all zero for a file that is missing. */
struct file_stamp {
	int64_t device, inode, size, changed_s, changed_ns;
};

struct file_watcher {
	const char *path;
	void (*changed)(struct file_watcher *watcher);
	uv_timer_t timer;
	int inotify;      /* a descriptor, or -1 */
	int folder_watch; /* its watch on the file's folder */
	bool is_being_written;
	struct file_stamp known, latest;
};

/* Call it before the file is first read. `changed` is called once the file has stopped changing and its writer has
 * closed it. */
void ps_file_watcher_open(struct file_watcher *watcher, struct loop *loop, const char *path,
                          void (*changed)(struct file_watcher *watcher));
/* A zeroed one is fine. The structure must outlive the loop's next turn. */
void ps_file_watcher_close(struct file_watcher *watcher);
