/* Concurrency limits, breakers and queues in a rule file.
 *
 * A rule with `concurrency`, `breaker`, `refund` or `reset_on` needs to know when and how a request ends. So decide
 * with penstock_submit, and keep the job until the request has ended; answer.holds tells you when that is needed.
 * Ending a job in any way releases its permits. penstock_decide keeps no job, so it releases them at once. */
#ifndef PENSTOCK_PROTECTION_H
#define PENSTOCK_PROTECTION_H

#include "penstock/breaker.h"
#include "penstock/concurrency.h"
#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Queues ----
 * A job is pending while it waits for a permit, and, if its request sets `waits`, while it is in a bucket's queue.
 * Either block in penstock_wait, or use the calls below from an event loop. After penstock_engine_take_over, call
 * penstock_caller_dispatch on each old caller. Its pending jobs that set follows_reloads then complete with -ESTALE,
 * and you can pass them to penstock_resubmit. */

/* The engine calls `wake` when you need to call penstock_caller_dispatch. `wake` can run on any thread with locks held,
 * so it must do no more than signal the caller's thread. Set it before you submit the first job. */
void penstock_caller_set_waker(struct penstock_caller *caller, void (*wake)(void *context), void *context);

/* Resume the queued jobs whose turn has come or whose wait has timed out. `done` is called for those that complete.
 * Returns: the monotonic time at which to call this again even if `wake` has not been called, or INT64_MAX for none. */
int64_t penstock_caller_dispatch(struct penstock_caller *caller);

/* penstock_caller_dispatch at a given time, for requests that set has_time. */
int64_t penstock_caller_dispatch_at(struct penstock_caller *caller, int64_t unix_ns);

/* Whether a pending job waits behind other requests, and not merely for a store's answer. */
bool penstock_job_is_queued(struct penstock_job *job);

/* Use this on a pending job whose client may have disconnected. If the job is queued, now or later, it completes with
 * -ECANCELED. That happens in a later penstock_caller_dispatch, not in this call. */
void penstock_job_stop_waiting(struct penstock_job *job);

/* ---- Outcomes ---- */

struct penstock_report {
	enum penstock_result result; /* if unset, a status of 500 or more is a failure and any other a success */
	unsigned status;             /* HTTP status, for the rules. If unset, 200 for success and 500 for failure */
	int64_t duration_ns;         /* default: the time since the answer's due_ns */
	bool has_time;               /* use unix_ns as the time, as in a request; the job also ends at that time */
	bool is_in_doubt;            /* no response came, but the work may have been done, so refund nothing */
	int64_t unix_ns;
};

/* Report how an admitted request went, for use by breakers, adaptive concurrency limits, `refund` and `reset_on`. Only
 * the first call on a job counts, and it does not end the job. If a job ends without a report, a breaker counts neither
 * a success nor a failure; the charges stay, so a lockout counts a failure.
 * Blocking: if you have blocked for the job in penstock_wait, a failure under a shared lockout blocks for the store
 * too. So does ending such a job without a report. */
void penstock_report_outcome(struct penstock_job *job, const struct penstock_report *report);
#define penstock_report(...) penstock_report_outcome(__VA_ARGS__)

/* Release a complete job's permits, and any breaker trial that it was given but has not reported on. The job does not
 * end, so you can still settle it or read its answer. */
void penstock_release(struct penstock_job *job);

/* ---- For operators. Any thread may call these. ---- */

struct penstock_rule_status {
	bool has_gate, has_breaker;
	/* For this process only. For a shared rule, `waiting` includes requests that await the store's answer. */
	struct penstock_gate_status gate;
	struct penstock_breaker_status breaker;
};

struct penstock_rule_status penstock_rule_get_status(struct penstock_engine *engine, const struct penstock_rule *rule);
#define penstock_rule_status(...) penstock_rule_get_status(__VA_ARGS__)

/* penstock_breaker_force for a rule's breaker. Returns: 0, or -ENOENT if the rule has no breaker. */
int penstock_rule_force(struct penstock_engine *engine, const struct penstock_rule *rule,
                        enum penstock_breaker_state state);

/* Called when a rule's breaker changes state. It runs on the thread that caused the change, with the breaker locked,
 * and must not call the engine. */
typedef void penstock_breaker_watcher(void *context, const char *rule_name,
                                      const struct penstock_breaker_change *change);

/* Call it before the engine has callers. An engine that is created with this one as `follows` keeps the watcher. */
void penstock_engine_watch_breakers(struct penstock_engine *engine, penstock_breaker_watcher *watcher, void *context);

#ifdef __cplusplus
}
#endif

#endif
