#include "server/base/alarm.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "util/clock.h"

/* Setting the timer also clears its readiness, so it is never read. */
static void set_timer(struct alarm_clock *clock)
{
	const int64_t due_ns = clock->heap.first ? clock->heap.first->due_ns : 0;
	const struct itimerspec setting = { .it_value = { due_ns / PENSTOCK_SECOND, due_ns % PENSTOCK_SECOND } };
	timerfd_settime(clock->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void ring_due_alarms(uv_poll_t *poll, int status, int events)
{
	(void)status;
	(void)events;
	struct alarm_clock *clock = CONTAINER_OF(poll, struct alarm_clock, poll);
	const int64_t now_ns = system_monotonic_ns();
	for (struct heap_node *due; (due = heap_pop_due(&clock->heap, now_ns));) {
		struct alarm *alarm = CONTAINER_OF(due, struct alarm, deadline);
		alarm->ring(alarm);
	}
	set_timer(clock);
}

int alarm_clock_init(struct alarm_clock *clock, struct loop *loop)
{
	*clock = (struct alarm_clock){ .timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC) };
	if (clock->timer < 0)
		return -errno;
	const int error = uv_poll_init(&loop->uv, &clock->poll, clock->timer);
	if (error) {
		close(clock->timer);
		return error;
	}
	return uv_poll_start(&clock->poll, UV_READABLE, ring_due_alarms);
}

void alarm_clock_close(struct alarm_clock *clock)
{
	uv_close((uv_handle_t *)&clock->poll, NULL);
	close(clock->timer);
}

void alarm_set(struct alarm_clock *clock, struct alarm *alarm, int64_t due_ns)
{
	ps_heap_set(&clock->heap, &alarm->deadline, due_ns);
	if (clock->heap.first == &alarm->deadline)
		set_timer(clock);
}

void alarm_cancel(struct alarm_clock *clock, struct alarm *alarm)
{
	ps_heap_remove(&clock->heap, &alarm->deadline);
}
