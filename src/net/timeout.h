/* Timeouts that all have the same length, such as those of idle connections. They share a queue and one libuv timer, so
 * starting or renewing one only moves it to the end of the queue. */
#pragma once

#include "net/loop.h"

struct timeout {
	struct link link;
	uint64_t due_ms;
};

struct timeout_queue {
	uv_timer_t timer;
	struct link pending; /* earliest first */
	uint64_t length_ms;
	void (*expired)(struct timeout *timeout);
};

void ps_timeout_queue_init(struct timeout_queue *queue, struct loop *loop, int64_t length_ns,
                           void (*expired)(struct timeout *timeout));
/* For timeouts that start from now on. None expires before those that started earlier. */
void ps_timeout_queue_set_length(struct timeout_queue *queue, int64_t length_ns);
void ps_timeout_queue_close(struct timeout_queue *queue);

/* Starts the timeout afresh, whichever queue it was in. */
void ps_timeout_start(struct timeout *timeout, struct timeout_queue *queue);

static inline void timeout_stop(struct timeout *timeout)
{
	link_remove(&timeout->link);
}
