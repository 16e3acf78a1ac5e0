/* One thread's libuv event loop, with tasks that are deferred until all the events of one turn have been handled. */
#pragma once

#include <uv.h>

#include "util/list.h"

struct task {
	struct link link;
	void (*run)(struct task *task);
};

struct loop {
	uv_loop_t uv;
	uv_prepare_t runner;
	struct link tasks;
};

/* Returns: 0 or a libuv error. */
int ps_loop_init(struct loop *loop);
/* Runs until every handle that its users closed is gone, then frees the loop. Free those handles afterwards. */
void ps_loop_close(struct loop *loop);

/* Runs the task once, before the loop next sleeps, however often it was deferred. Tasks run in order, and after the
 * turn's idle handles. Those write to Redis, so a refund is sent before the response that a task writes, and the
 * client's next request does not overtake it on another node. */
void ps_loop_defer(struct loop *loop, struct task *task);

static inline void task_cancel(struct task *task)
{
	link_remove(&task->link);
}

/* Closes a libuv handle of any type, unless it is still zeroed. It must outlive the loop's next turn. */
static inline void handle_close(void *handle)
{
	if (((uv_handle_t *)handle)->loop)
		uv_close(handle, NULL);
}
