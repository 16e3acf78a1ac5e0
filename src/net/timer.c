#include "net/timer.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "util/clock.h"

/* Arming the descriptor also clears its readiness, so it is never read. */
static void arm_timer_fd(struct timer_queue *queue)
{
	const int64_t due_ns = queue->heap.first ? queue->heap.first->due_ns : 0;
	const struct itimerspec setting = { .it_value = { due_ns / PENSTOCK_SECOND, due_ns % PENSTOCK_SECOND } };
	timerfd_settime(queue->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void expire_due_timers(uv_poll_t *poll, int status, int events)
{
	(void)status;
	(void)events;
	struct timer_queue *queue = CONTAINER_OF(poll, struct timer_queue, poll);
	const int64_t now_ns = system_monotonic_ns();
	for (struct heap_node *due; (due = heap_pop_due(&queue->heap, now_ns));) {
		struct timer *timer = CONTAINER_OF(due, struct timer, deadline);
		timer->expired(timer);
	}
	arm_timer_fd(queue);
}

int ps_timer_queue_init(struct timer_queue *queue, struct loop *loop)
{
	*queue = (struct timer_queue){ .timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC) };
	if (queue->timer_fd < 0)
		return -errno;
	const int error = uv_poll_init(&loop->uv, &queue->poll, queue->timer_fd);
	if (error) {
		close(queue->timer_fd);
		return error;
	}
	return uv_poll_start(&queue->poll, UV_READABLE, expire_due_timers);
}

void ps_timer_queue_close(struct timer_queue *queue)
{
	if (!queue->poll.loop)
		return;
	uv_close((uv_handle_t *)&queue->poll, NULL);
	close(queue->timer_fd);
}

void ps_timer_set(struct timer_queue *queue, struct timer *timer, int64_t due_ns)
{
	ps_heap_set(&queue->heap, &timer->deadline, due_ns);
	if (queue->heap.first == &timer->deadline)
		arm_timer_fd(queue);
}

void ps_timer_cancel(struct timer_queue *queue, struct timer *timer)
{
	ps_heap_remove(&queue->heap, &timer->deadline);
}
