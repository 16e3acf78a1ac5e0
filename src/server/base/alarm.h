/* Waits to the nanosecond, which libuv's millisecond timers cannot do. An alarm never rings early, and alarms ring in
 * the order of their times, ties in the order they were set. */
#ifndef PENSTOCK_SERVER_ALARM_H
#define PENSTOCK_SERVER_ALARM_H

#include "server/base/loop.h"

struct alarm {
	void (*ring)(struct alarm *alarm);
	int64_t due_ns;
	uint64_t sequence;
	size_t place; /* in the heap, from 1; 0 while not set */
};

struct alarm_clock {
	uv_poll_t poll;
	int timer;
	struct alarm **heap;
	size_t count, capacity;
	uint64_t sequence;
};

/* Returns: 0 or a libuv error. */
int alarm_clock_init(struct alarm_clock *clock, struct loop *loop);
void alarm_clock_close(struct alarm_clock *clock);

/* due_ns is on CLOCK_MONOTONIC. Returns: false if memory is short. */
bool alarm_set(struct alarm_clock *clock, struct alarm *alarm, int64_t due_ns);
/* Does nothing to an alarm that is not set. */
void alarm_cancel(struct alarm_clock *clock, struct alarm *alarm);

#endif
