/* Notices changes to a file. It looks at the path again and again, since editors and Kubernetes replace a file, or a
 * link on the way to it, in place of writing to it. */
#pragma once

#include "server/base/loop.h"

/* What changes whenever the file does. It is all zero for a file that is missing. */
struct file_stamp {
	int64_t device, inode, size, changed_s, changed_ns;
};

struct watch {
	const char *path;
	void (*changed)(
	        struct watch *watch); /* once the file has also stopped changing, and its writer has closed it */
	uv_timer_t timer;
	int events; /* an inotify descriptor, or -1 */
	int place;  /* its watch on the file's folder */
	bool is_being_written;
	struct file_stamp known, latest;
};

/* Call it before the file is first read. */
void watch_init(struct watch *watch, const char *path, void (*changed)(struct watch *watch));
void watch_start(struct watch *watch, struct loop *loop);
void watch_stop(struct watch *watch);
