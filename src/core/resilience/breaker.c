/* The circuit breaker. Every change of state starts a new epoch, and a call's result counts only in
 * the epoch that admitted the call. */
#include "core/resilience/breaker.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"

#define DEFAULT_MIN_CALLS 10
#define CALL_WINDOW_TIME_SLOTS 20
#define TRIAL_FREE INT64_MAX
#define TRIAL_PASSED (INT64_MAX - 1)

struct call_counts {
	uint64_t calls, failures, slow_calls;
};

/* How many of the recent calls failed or were slow. It is a ring of slots, each either one call or a twentieth of the
 * window's time. */
struct call_window {
	struct call_counts total;
	struct call_counts *slots;
	uint32_t slot_count;
	int64_t window_ns; /* 0: a slot is a call */
	uint64_t newest;   /* the newest slot's number; slot n is stored at n % slot_count */
};

static void call_window_open_slot(struct call_window *window)
{
	struct call_counts *slot = &window->slots[++window->newest % window->slot_count];
	window->total.calls -= slot->calls;
	window->total.failures -= slot->failures;
	window->total.slow_calls -= slot->slow_calls;
	*slot = (struct call_counts){ 0 };
}

static void call_window_advance(struct call_window *window, int64_t now_ns)
{
	if (!window->window_ns)
		return;
	const uint64_t present = scale_down((uint64_t)now_ns, CALL_WINDOW_TIME_SLOTS, (uint64_t)window->window_ns);
	window->newest = greatest(window->newest, excess(present, CALL_WINDOW_TIME_SLOTS));
	while (window->newest < present)
		call_window_open_slot(window);
}

static void call_counts_add(struct call_counts *counts, bool failed, bool slow)
{
	counts->calls++;
	counts->failures += failed;
	counts->slow_calls += slow;
}

static void call_window_add(struct call_window *window, bool failed, bool slow, int64_t now_ns)
{
	call_window_advance(window, now_ns);
	if (!window->window_ns)
		call_window_open_slot(window);
	call_counts_add(&window->slots[window->newest % window->slot_count], failed, slow);
	call_counts_add(&window->total, failed, slow);
}

struct penstock_breaker {
	_Atomic uint64_t passing_epoch; /* the epoch while every call passes, else 0: read without the lock */
	pthread_mutex_t mutex;
	enum penstock_breaker_state state;
	uint64_t epoch;
	int64_t open_until_ns;
	struct call_window window;
	int64_t *trials; /* for each trial call: its deadline, TRIAL_FREE or TRIAL_PASSED */
	uint32_t trials_passed;
	struct penstock_breaker_options options;
	struct clock clock;
};

struct penstock_breaker_options ps_breaker_defaults(const struct penstock_breaker_options *options)
{
	struct penstock_breaker_options full = *options;
	const bool has_ratio = full.failure_ratio > 0 || full.slow_ratio > 0;
	if (!full.min_calls)
		full.min_calls = (uint32_t)least(has_ratio ? DEFAULT_MIN_CALLS : full.failure_count,
		                                 full.window_calls ? full.window_calls : UINT32_MAX);
	if (!full.window_ns && !full.window_calls)
		full.window_ns = 10 * PENSTOCK_SECOND;
	full.open_for_ns = full.open_for_ns ? full.open_for_ns : 5 * PENSTOCK_SECOND;
	full.probes = full.probes ? full.probes : 1;
	full.probe_timeout_ns = full.probe_timeout_ns ? full.probe_timeout_ns : PENSTOCK_MINUTE;
	return full;
}

static bool is_ratio(double value)
{
	return value >= 0 && value <= 1;
}

static bool is_time(int64_t ns)
{
	return !ns || period_is_valid(ns);
}

const char *penstock_breaker_problem(const struct penstock_breaker_options *options)
{
	if (!is_ratio(options->failure_ratio) || !is_ratio(options->slow_ratio))
		return "a ratio must be above 0 and at most 1";
	if (options->failure_ratio == 0 && !options->failure_count && options->slow_ratio == 0)
		return "a breaker needs a failure_ratio, a failure_count or a slow_ratio";
	if ((options->slow_ratio > 0) != (options->slow_after_ns != 0))
		return "slow_ratio and slow_after go together";
	if (!is_time(options->slow_after_ns) || !is_time(options->window_ns) || !is_time(options->open_for_ns) ||
	    !is_time(options->probe_timeout_ns))
		return "a breaker's times must be from 1 ms to a year";
	if (options->window_ns && options->window_calls)
		return "a window is either a time or a number of calls";
	if (options->window_calls > PENSTOCK_WINDOW_CALLS_MAX || options->probes > PENSTOCK_PROBES_MAX)
		return "a window holds at most 100,000 calls, and there are at most 1,000 probes";
	if (options->window_calls && greatest(options->min_calls, options->failure_count) > options->window_calls)
		return "the window holds too few calls to reach min_calls or failure_count";
	return NULL;
}

int penstock_breaker_new(const struct penstock_breaker_options *options, struct penstock_breaker **breaker)
{
	if (penstock_breaker_problem(options))
		return -EINVAL;
	const struct penstock_breaker_options full = ps_breaker_defaults(options);
	const uint32_t slot_count = full.window_calls ? full.window_calls : CALL_WINDOW_TIME_SLOTS;
	struct penstock_breaker *made =
	        calloc(1, sizeof *made + slot_count * sizeof(struct call_counts) + full.probes * sizeof(int64_t));
	if (!made)
		return -ENOMEM;
	pthread_mutex_init(&made->mutex, NULL);
	made->passing_epoch = made->epoch = 1;
	made->window = (struct call_window){ .slots = (void *)(made + 1),
		                             .slot_count = slot_count,
		                             .window_ns = full.window_ns };
	made->trials = (void *)(made->window.slots + slot_count);
	made->options = full;
	ps_clock_init(&made->clock, options->clock);
	*breaker = made;
	return 0;
}

void penstock_breaker_free(struct penstock_breaker *breaker)
{
	if (breaker)
		pthread_mutex_destroy(&breaker->mutex);
	free(breaker);
}

static void set_state(struct penstock_breaker *breaker, enum penstock_breaker_state state, const char *reason,
                      int64_t since_ns)
{
	const struct penstock_breaker_change change = { breaker->state, state, reason };
	breaker->state = state;
	breaker->epoch++;
	breaker->passing_epoch = state == PENSTOCK_CLOSED || state == PENSTOCK_FORCED_CLOSED ? breaker->epoch : 0;
	breaker->open_until_ns = since_ns + breaker->options.open_for_ns;
	breaker->trials_passed = 0;
	for (uint32_t trial = 0; trial < breaker->options.probes; trial++)
		breaker->trials[trial] = TRIAL_FREE;
	memset(breaker->window.slots, 0, breaker->window.slot_count * sizeof(struct call_counts));
	breaker->window.total = (struct call_counts){ 0 };
	if (breaker->options.changed && change.from != change.to)
		breaker->options.changed(breaker->options.context, &change);
}

static int64_t first_trial_deadline(const struct penstock_breaker *breaker)
{
	int64_t deadline_ns = TRIAL_FREE;
	for (uint32_t trial = 0; trial < breaker->options.probes; trial++)
		deadline_ns = earlier(deadline_ns, breaker->trials[trial]);
	return deadline_ns;
}

/* Locks the breaker, and makes the changes of state that have come due since the last call. */
static void lock_at(struct penstock_breaker *breaker, int64_t now_ns)
{
	pthread_mutex_lock(&breaker->mutex);
	if (breaker->state == PENSTOCK_HALF_OPEN && now_ns > first_trial_deadline(breaker))
		set_state(breaker, PENSTOCK_OPEN, "a trial call never reported", first_trial_deadline(breaker));
	if (breaker->state == PENSTOCK_OPEN && now_ns >= breaker->open_until_ns)
		set_state(breaker, PENSTOCK_HALF_OPEN, "it is time to try again", now_ns);
}

/* Returns: `probes` if none is free. */
static uint32_t free_trial(const struct penstock_breaker *breaker)
{
	uint32_t trial = 0;
	while (trial < breaker->options.probes && breaker->trials[trial] != TRIAL_FREE)
		trial++;
	return trial;
}

/* When trial calls will end, or an operator will lift a forced state, is unknown. Those cases return an estimate. */
static int64_t retry_time(const struct penstock_breaker *breaker, int64_t now_ns)
{
	if (breaker->state == PENSTOCK_OPEN)
		return breaker->open_until_ns - now_ns;
	if (breaker->state == PENSTOCK_FORCED_OPEN)
		return breaker->options.open_for_ns;
	if (breaker->state == PENSTOCK_HALF_OPEN && free_trial(breaker) == breaker->options.probes)
		return earlier(breaker->options.open_for_ns, PENSTOCK_SECOND);
	return 0;
}

struct penstock_decision ps_breaker_enter(struct penstock_breaker *breaker, int64_t now_ns, struct penstock_pass *pass)
{
	struct penstock_pass made = { breaker, breaker->passing_epoch, now_ns, 0 };
	int64_t retry_after_ns = 0;
	if (!made.epoch) {
		lock_at(breaker, now_ns);
		retry_after_ns = retry_time(breaker, now_ns);
		made.epoch = breaker->epoch;
		if (pass && !retry_after_ns && breaker->state == PENSTOCK_HALF_OPEN) {
			made.trial = free_trial(breaker);
			breaker->trials[made.trial] = now_ns + breaker->options.probe_timeout_ns;
		}
		pthread_mutex_unlock(&breaker->mutex);
	}
	if (pass)
		*pass = retry_after_ns ? (struct penstock_pass){ 0 } : made;
	if (retry_after_ns)
		return (struct penstock_decision){ .verdict = PENSTOCK_UNAVAILABLE, .retry_after_ns = retry_after_ns };
	return (struct penstock_decision){ .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
}

/* The quotient is rounded to a double just as the threshold was, so 3 calls in 30 reach exactly 0.1. */
static bool reaches(uint64_t count, uint64_t calls, double ratio)
{
	return ratio > 0 && (double)count / (double)calls >= ratio;
}

static void count_call(struct penstock_breaker *breaker, bool failed, bool slow, int64_t now_ns)
{
	const struct penstock_breaker_options *options = &breaker->options;
	const struct call_counts *total = &breaker->window.total;
	call_window_add(&breaker->window, failed, slow, now_ns);
	if (breaker->state == PENSTOCK_FORCED_CLOSED || total->calls < options->min_calls)
		return;
	if (reaches(total->failures, total->calls, options->failure_ratio) ||
	    (options->failure_count && total->failures >= options->failure_count))
		set_state(breaker, PENSTOCK_OPEN, "too many calls failed", now_ns);
	else if (reaches(total->slow_calls, total->calls, options->slow_ratio))
		set_state(breaker, PENSTOCK_OPEN, "too many calls were slow", now_ns);
}

static void end_trial(struct penstock_breaker *breaker, uint32_t trial, enum penstock_result result, bool slow,
                      int64_t now_ns)
{
	assert(trial < breaker->options.probes);
	breaker->trials[trial] = result == PENSTOCK_NO_RESULT ? TRIAL_FREE : TRIAL_PASSED;
	if (result == PENSTOCK_NO_RESULT)
		return;
	if (result == PENSTOCK_FAILURE || slow)
		set_state(breaker, PENSTOCK_OPEN, slow ? "a trial call was slow" : "a trial call failed", now_ns);
	else if (++breaker->trials_passed == breaker->options.probes)
		set_state(breaker, PENSTOCK_CLOSED, "the trial calls succeeded", now_ns);
}

void ps_breaker_finish(struct penstock_pass *pass, enum penstock_result result, int64_t duration_ns, int64_t now_ns)
{
	struct penstock_breaker *breaker = pass->breaker;
	pass->breaker = NULL;
	if (!breaker || (result == PENSTOCK_NO_RESULT && pass->epoch == breaker->passing_epoch))
		return;
	const bool slow = breaker->options.slow_after_ns && duration_ns > breaker->options.slow_after_ns;
	lock_at(breaker, now_ns);
	if (pass->epoch == breaker->epoch && breaker->state == PENSTOCK_HALF_OPEN)
		end_trial(breaker, pass->trial, result, slow, now_ns);
	else if (pass->epoch == breaker->epoch && result != PENSTOCK_NO_RESULT)
		count_call(breaker, result == PENSTOCK_FAILURE, slow, now_ns);
	pthread_mutex_unlock(&breaker->mutex);
}

static int64_t breaker_now(struct penstock_breaker *breaker)
{
	return clock_now(&breaker->clock).monotonic_ns;
}

struct penstock_decision penstock_breaker_enter(struct penstock_breaker *breaker, struct penstock_pass *pass)
{
	return ps_breaker_enter(breaker, breaker_now(breaker), pass);
}

void penstock_pass_finish(struct penstock_pass *pass, enum penstock_result result)
{
	if (!pass->breaker)
		return;
	const int64_t now_ns = breaker_now(pass->breaker);
	ps_breaker_finish(pass, result, now_ns - pass->since_ns, now_ns);
}

void ps_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state, int64_t now_ns)
{
	lock_at(breaker, now_ns);
	set_state(breaker, state, "an operator set it", now_ns);
	pthread_mutex_unlock(&breaker->mutex);
}

struct penstock_breaker_status ps_breaker_status(struct penstock_breaker *breaker, int64_t now_ns)
{
	const struct call_counts *total = &breaker->window.total;
	lock_at(breaker, now_ns);
	call_window_advance(&breaker->window, now_ns);
	const struct penstock_breaker_status status = { breaker->state, total->calls, total->failures,
		                                        total->slow_calls, retry_time(breaker, now_ns) };
	pthread_mutex_unlock(&breaker->mutex);
	return status;
}

void penstock_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state)
{
	ps_breaker_force(breaker, state, breaker_now(breaker));
}

struct penstock_breaker_status penstock_breaker_get_status(struct penstock_breaker *breaker)
{
	return ps_breaker_status(breaker, breaker_now(breaker));
}

bool ps_breaker_is_compatible(const struct penstock_breaker *breaker, const struct penstock_breaker_options *options)
{
	const struct penstock_breaker_options *own = &breaker->options;
	return own->window_ns == options->window_ns && own->window_calls == options->window_calls &&
	       own->probes == options->probes;
}

void ps_breaker_inherit(struct penstock_breaker *breaker, struct penstock_breaker *old,
                        const struct penstock_breaker_options *options)
{
	const struct penstock_breaker_options own = breaker->options;
	const int64_t since_ns = old->open_until_ns - old->options.open_for_ns;
	breaker->options = *options;
	breaker->options.changed = own.changed;
	breaker->options.context = own.context;
	breaker->open_until_ns = since_ns + options->open_for_ns;
	if (breaker == old)
		return;
	breaker->state = old->state;
	set_state(breaker, old->state, NULL, since_ns);
	old->options.changed = NULL;
}

const char *penstock_breaker_state_name(enum penstock_breaker_state state)
{
	static const char *const names[] = { "closed", "open", "half-open", "forced open", "forced closed" };
	return names[state];
}
