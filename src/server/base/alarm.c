#include "server/base/alarm.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "penstock/limit.h"

static bool rings_before(const struct alarm *a, const struct alarm *b)
{
	return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->sequence < b->sequence;
}

static void put(struct alarm_clock *clock, struct alarm *alarm, size_t place)
{
	clock->heap[place] = alarm;
	alarm->place = place;
}

/* Puts the alarm in the vacant place, or as far up or down from there as it belongs. */
static void sift(struct alarm_clock *clock, struct alarm *alarm, size_t place)
{
	for (; place > 1 && rings_before(alarm, clock->heap[place / 2]); place /= 2)
		put(clock, clock->heap[place / 2], place);
	for (size_t child = 2 * place; child <= clock->count; place = child, child *= 2) {
		if (child < clock->count && rings_before(clock->heap[child + 1], clock->heap[child]))
			child++;
		if (!rings_before(clock->heap[child], alarm))
			break;
		put(clock, clock->heap[child], place);
	}
	put(clock, alarm, place);
}

/* Setting the timer also clears its readiness, so it is never read. */
static void set_timer(struct alarm_clock *clock)
{
	const int64_t due_ns = clock->count ? clock->heap[1]->due_ns : 0;
	const struct itimerspec setting = { .it_value = { due_ns / PENSTOCK_SECOND, due_ns % PENSTOCK_SECOND } };
	timerfd_settime(clock->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void ring_due_alarms(uv_poll_t *poll, int status, int events)
{
	(void)status;
	(void)events;
	struct alarm_clock *clock = OWNER_OF(poll, struct alarm_clock, poll);
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	while (clock->count && clock->heap[1]->due_ns <= now.tv_sec * PENSTOCK_SECOND + now.tv_nsec) {
		struct alarm *alarm = clock->heap[1];
		alarm_cancel(clock, alarm);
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
	free(clock->heap);
}

bool alarm_set(struct alarm_clock *clock, struct alarm *alarm, int64_t due_ns)
{
	if (clock->count + 1 >= clock->capacity) {
		const size_t capacity = 2 * clock->capacity + 64;
		struct alarm **heap = reallocarray(clock->heap, capacity, sizeof(struct alarm *));
		if (!heap)
			return false;
		clock->heap = heap;
		clock->capacity = capacity;
	}
	alarm->due_ns = due_ns;
	alarm->sequence = clock->sequence++;
	sift(clock, alarm, ++clock->count);
	if (alarm->place == 1)
		set_timer(clock);
	return true;
}

void alarm_cancel(struct alarm_clock *clock, struct alarm *alarm)
{
	if (!alarm->place)
		return;
	struct alarm *last = clock->heap[clock->count--];
	if (last != alarm)
		sift(clock, last, alarm->place);
	alarm->place = 0;
}
