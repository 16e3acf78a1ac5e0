/* Waits to the nanosecond, which libuv's millisecond timers cannot do. An alarm never rings early, and alarms ring in
 * the order of their times, ties in the order they were set. */
#pragma once

#include "server/base/loop.h"
#include "util/heap.h"

struct alarm {
	void (*ring)(struct alarm *alarm);
	struct heap_node deadline;
};

struct alarm_clock {
	uv_poll_t poll;
	int timer;
	struct heap heap;
};

/* Returns: 0 or a libuv error. */
int alarm_clock_init(struct alarm_clock *clock, struct loop *loop);
void alarm_clock_close(struct alarm_clock *clock);

/* due_ns is on CLOCK_MONOTONIC. An alarm that is set already is moved. */
void alarm_set(struct alarm_clock *clock, struct alarm *alarm, int64_t due_ns);
/* Does nothing to an alarm that is not set. */
void alarm_cancel(struct alarm_clock *clock, struct alarm *alarm);
