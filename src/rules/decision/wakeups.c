/* Resuming the jobs that wait in a queue or for a permit. See struct wakeups. */
#include "rules/decision/stages.h"

#define AT_ONCE 0

void ps_wake_at(void *context, int64_t due_ns)
{
	struct slow_path *slow = context;
	struct wakeups *wakeups = &slow->eval->caller->wakeups;
	pthread_mutex_lock(&wakeups->mutex);
	/* Its turn may have come even before its deadline is set. */
	if (!slow->wakeup.sequence || due_ns < slow->wakeup.due_ns) {
		ps_heap_set(&wakeups->deadlines, &slow->wakeup, due_ns);
		if (wakeups->deadlines.first == &slow->wakeup && due_ns != INT64_MAX) {
			pthread_cond_signal(&wakeups->changed);
			if (wakeups->wake)
				wakeups->wake(wakeups->context);
		}
	}
	pthread_mutex_unlock(&wakeups->mutex);
}

void ps_wake(void *slow)
{
	ps_wake_at(slow, AT_ONCE);
}

void ps_wakeup_cancel(struct slow_path *slow)
{
	struct wakeups *wakeups = &slow->eval->caller->wakeups;
	pthread_mutex_lock(&wakeups->mutex);
	ps_heap_remove(&wakeups->deadlines, &slow->wakeup);
	pthread_mutex_unlock(&wakeups->mutex);
}

void penstock_caller_set_waker(struct penstock_caller *caller, void (*wake)(void *context), void *context)
{
	caller->wakeups.wake = wake;
	caller->wakeups.context = context;
}

/* With the mutex held. */
static void wake_all(struct wakeups *wakeups)
{
	struct heap all = wakeups->deadlines;
	wakeups->deadlines.first = NULL;
	for (struct heap_node *wakeup; (wakeup = heap_pop_due(&all, INT64_MAX));)
		ps_heap_set(&wakeups->deadlines, wakeup, AT_ONCE);
}

/* Resume one job that is due. Only one, since its `done` may end other jobs.
 * Returns: INT64_MIN if it found one, else when the next is due. */
static int64_t dispatch_one(struct penstock_caller *caller, struct moment now)
{
	struct wakeups *wakeups = &caller->wakeups;
	pthread_mutex_lock(&wakeups->mutex);
	if (caller->engine->is_replaced && !wakeups->has_seen_reload)
		wake_all(wakeups);
	wakeups->has_seen_reload = caller->engine->is_replaced;
	struct heap_node *wakeup = heap_pop_due(&wakeups->deadlines, now.monotonic_ns);
	const int64_t next_ns = heap_next_ns(&wakeups->deadlines);
	pthread_mutex_unlock(&wakeups->mutex);
	if (!wakeup)
		return next_ns;
	struct evaluation *eval = CONTAINER_OF(wakeup, struct slow_path, wakeup)->eval;
	if (eval->awaits == AWAITS_TURN)
		ps_resume(eval, now);
	return INT64_MIN;
}

int64_t penstock_caller_dispatch(struct penstock_caller *caller)
{
	int64_t next_ns;
	while ((next_ns = dispatch_one(caller, clock_now(&caller->engine->clock))) == INT64_MIN)
		continue;
	return next_ns == INT64_MAX ? next_ns : next_ns - caller->engine->clock.lead_ns;
}

int64_t penstock_caller_dispatch_at(struct penstock_caller *caller, int64_t unix_ns)
{
	int64_t next_ns;
	while ((next_ns = dispatch_one(caller, moment_of(unix_ns, unix_ns))) == INT64_MIN)
		continue;
	return next_ns;
}

void ps_wakeups_await(struct evaluation *eval)
{
	struct wakeups *wakeups = &eval->caller->wakeups;
	pthread_mutex_lock(&wakeups->mutex);
	const int64_t due_ns = heap_next_ns(&wakeups->deadlines);
	const int64_t left_ns = due_ns - eval_now(eval).monotonic_ns;
	const bool is_due = left_ns <= 0 || (eval->has_time && due_ns != INT64_MAX) ||
	                    !wait_on(&wakeups->changed, &wakeups->mutex, wait_deadline(left_ns));
	pthread_mutex_unlock(&wakeups->mutex);
	/* A custom clock may not have moved while this thread slept, and the wait must still end. */
	const struct moment now = eval_now(eval);
	const int64_t behind_ns = is_due && due_ns != INT64_MAX ? later(due_ns - now.monotonic_ns, 0) : 0;
	dispatch_one(eval->caller, moment_of(now.monotonic_ns + behind_ns, now.unix_ns + behind_ns));
}
