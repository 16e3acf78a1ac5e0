#include "server/dispatcher.h"

#include "server/base/log.h"

void dispatcher_wake(struct dispatcher *dispatcher)
{
	if (dispatcher->caller)
		uv_async_send(&dispatcher->bell);
}

static void dispatch(struct dispatcher *dispatcher)
{
	const int64_t next_ns = penstock_caller_dispatch(dispatcher->caller);
	alarm_cancel(dispatcher->alarms, &dispatcher->alarm);
	if (next_ns != INT64_MAX)
		alarm_set(dispatcher->alarms, &dispatcher->alarm, next_ns);
}

static void on_alarm(struct alarm *alarm)
{
	dispatch(CONTAINER_OF(alarm, struct dispatcher, alarm));
}

static void on_bell(uv_async_t *bell)
{
	dispatch(CONTAINER_OF(bell, struct dispatcher, bell));
}

static void ring(void *bell)
{
	uv_async_send(bell);
}

int dispatcher_open(struct dispatcher *dispatcher, uv_loop_t *loop, struct alarm_clock *alarms,
                    struct penstock_caller *caller)
{
	const int error = uv_async_init(loop, &dispatcher->bell, on_bell);
	if (error)
		return error;
	uv_unref((uv_handle_t *)&dispatcher->bell);
	dispatcher->caller = caller;
	dispatcher->alarms = alarms;
	dispatcher->alarm.ring = on_alarm;
	penstock_caller_set_waker(caller, ring, &dispatcher->bell);
	return 0;
}

void dispatcher_close(struct dispatcher *dispatcher)
{
	if (!dispatcher->caller)
		return;
	dispatcher->caller = NULL;
	alarm_cancel(dispatcher->alarms, &dispatcher->alarm);
	uv_close((uv_handle_t *)&dispatcher->bell, NULL);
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
