#include "node/dispatcher.h"

#include "util/log.h"

void dispatcher_wake(struct dispatcher *dispatcher)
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

static void expired(void *wakeup)
{
	uv_async_send(wakeup);
}

int dispatcher_open(struct dispatcher *dispatcher, uv_loop_t *loop, struct timer_queue *timers,
                    struct penstock_caller *caller)
{
	const int error = uv_async_init(loop, &dispatcher->wakeup, on_wakeup);
	if (error)
		return error;
	uv_unref((uv_handle_t *)&dispatcher->wakeup);
	dispatcher->caller = caller;
	dispatcher->timers = timers;
	dispatcher->timer.expired = on_timer;
	penstock_caller_set_waker(caller, expired, &dispatcher->wakeup);
	return 0;
}

void dispatcher_close(struct dispatcher *dispatcher)
{
	if (!dispatcher->caller)
		return;
	dispatcher->caller = NULL;
	ps_timer_cancel(dispatcher->timers, &dispatcher->timer);
	uv_close((uv_handle_t *)&dispatcher->wakeup, NULL);
}

void log_breaker_change(void *context, const char *rule_name, const struct penstock_breaker_change *change)
{
	(void)context;
	const char *state = penstock_breaker_state_name(change->to);
	if (change->to == PENSTOCK_OPEN || change->to == PENSTOCK_FORCED_OPEN)
		LOG_AT("warning", "breaker_changed", 10, rule_name, "the breaker of %s is now %s: %s", rule_name, state,
		       change->reason);
	else
		LOG_AT("info", "breaker_changed", 10, rule_name, "the breaker of %s is now %s: %s", rule_name, state,
		       change->reason);
}
