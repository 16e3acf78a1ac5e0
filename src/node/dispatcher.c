#include "node/dispatcher.h"

void ps_dispatcher_wake(struct dispatcher *dispatcher)
{
	if (dispatcher->caller)
		uv_async_send(&dispatcher->wakeup);
}

static void dispatch(struct dispatcher *dispatcher)
{
	const int64_t next_ns = penstock_caller_dispatch(dispatcher->caller);
	ps_timer_cancel(dispatcher->timers, &dispatcher->timer);
	if (next_ns != INT64_MAX)
		ps_timer_set(dispatcher->timers, &dispatcher->timer, next_ns);
}

static void on_timer(struct timer *timer)
{
	dispatch(CONTAINER_OF(timer, struct dispatcher, timer));
}

static void on_wakeup(uv_async_t *wakeup)
{
	dispatch(CONTAINER_OF(wakeup, struct dispatcher, wakeup));
}

static void wake(void *wakeup)
{
	uv_async_send(wakeup);
}

int ps_dispatcher_open(struct dispatcher *dispatcher, uv_loop_t *loop, struct timer_queue *timers,
                       struct penstock_caller *caller)
{
	const int error = uv_async_init(loop, &dispatcher->wakeup, on_wakeup);
	if (error)
		return error;
	uv_unref((uv_handle_t *)&dispatcher->wakeup);
	dispatcher->caller = caller;
	dispatcher->timers = timers;
	dispatcher->timer.expired = on_timer;
	penstock_caller_set_waker(caller, wake, &dispatcher->wakeup);
	return 0;
}

void ps_dispatcher_close(struct dispatcher *dispatcher)
{
	if (!dispatcher->caller)
		return;
	dispatcher->caller = NULL;
	ps_timer_cancel(dispatcher->timers, &dispatcher->timer);
	uv_close((uv_handle_t *)&dispatcher->wakeup, NULL);
}
