/* Timers with nanosecond deadlines, where libuv's have only milliseconds. A timer never expires early. Timers expire in
 * the order of their deadlines, and ties in the order they were set. */
#pragma once

#include "net/loop.h"
#include "util/heap.h"

struct timer {
	void (*expired)(struct timer *timer);
	struct heap_node deadline;
};

struct timer_queue {
	uv_poll_t poll;
	int timer_fd;
	struct heap heap;
};

/* Returns: 0 or a libuv error. */
int ps_timer_queue_init(struct timer_queue *queue, struct loop *loop);
/* A queue that is zeroed, or that failed to start, is fine. */
void ps_timer_queue_close(struct timer_queue *queue);

/* due_ns is on CLOCK_MONOTONIC. A timer that is set already is moved. */
void ps_timer_set(struct timer_queue *queue, struct timer *timer, int64_t due_ns);
/* Does nothing to a timer that is not set. */
void ps_timer_cancel(struct timer_queue *queue, struct timer *timer);
