/* Concurrency limits, breakers and queues in a rule file.
 *
 * Rules with `concurrency`, `breaker` or `refund` follow a request to its end, so decide by penstock_submit and keep
 * the job until then: answer.holds says when that matters. Ending a job in any way gives its permits back.
 * penstock_decide keeps no job, so it gives them back at once. */
#ifndef PENSTOCK_PROTECTION_H
#define PENSTOCK_PROTECTION_H

#include "penstock/breaker.h"
#include "penstock/concurrency.h"
#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Queues ----
 * A job is pending while it waits for a permit, or in a bucket's queue if its request `waits`. Block in penstock_wait,
 * or drive these from a loop. After penstock_engine_take_over, dispatch each old caller: its jobs that follow reloads
 * are then done with -ESTALE, for penstock_resubmit. */

/* `wake` asks for a call of penstock_caller_dispatch. It runs on any thread with locks held, so it may only signal the
 * caller's thread. Set it before the first job. */
void penstock_caller_set_waker(struct penstock_caller *caller, void (*wake)(void *context), void *context);

/* Go on with the jobs whose turn has come or whose time is up; `done` is called for those that complete.
 * Returns: the monotonic time at which to call again even if not woken, or INT64_MAX. */
int64_t penstock_caller_dispatch(struct penstock_caller *caller);

/* The same for requests that bring their own time. */
int64_t penstock_caller_dispatch_at(struct penstock_caller *caller, int64_t unix_ns);

/* Whether a pending job waits behind other requests, and not merely for a store's answer. */
bool penstock_job_is_queued(struct penstock_job *job);

/* For a pending job whose client may have left: if it is queued, or comes to be, it is done with -ECANCELED. That
 * happens in a later dispatch. */
void penstock_job_stop_waiting(struct penstock_job *job);

/* ---- Outcomes ---- */

struct penstock_report {
	enum penstock_result result; /* if left out, a status from 500 is a failure and any other a success */
	unsigned status;             /* HTTP, for `refund`. If left out, a success is 200 and a failure 500 */
	int64_t duration_ns;         /* default: the time since the request was due */
	bool has_time;               /* as in a request; the job then also ends at this time */
	bool is_in_doubt;            /* no answer came, though the work may have been done, so nothing is refunded */
	int64_t unix_ns;
};

/* Tell breakers, adaptive limits and refunds how an admitted request went. Only the first call on a job counts, and it
 * does not end the job. One that ends with no report counts as neither a success nor a failure. */
void penstock_report_outcome(struct penstock_job *job, const struct penstock_report *report);
#define penstock_report(...) penstock_report_outcome(__VA_ARGS__)

/* Give a complete job's permits and unspent trials back, but keep the job: to settle later, or for its answer. */
void penstock_release(struct penstock_job *job);

/* ---- For operators. Any thread may call these. ---- */

struct penstock_rule_status {
	bool has_gate, has_breaker;
	struct penstock_gate_status
	        gate; /* this process's; of a shared rule, `waiting` includes those asking the store */
	struct penstock_breaker_status breaker;
};

struct penstock_rule_status penstock_rule_get_status(struct penstock_engine *engine, const struct penstock_rule *rule);
#define penstock_rule_status(...) penstock_rule_get_status(__VA_ARGS__)

/* As penstock_breaker_force. Returns: 0, or -ENOENT if the rule has no breaker. */
int penstock_rule_force(struct penstock_engine *engine, const struct penstock_rule *rule,
                        enum penstock_breaker_state state);

/* It runs on the thread that caused the change, with the breaker locked, and must not call the engine. */
typedef void penstock_breaker_watcher(void *context, const char *rule_name,
                                      const struct penstock_breaker_change *change);

/* Call it before the engine has callers. Engines that follow this one keep the watcher. */
void penstock_engine_watch_breakers(struct penstock_engine *engine, penstock_breaker_watcher *watcher, void *context);

#ifdef __cplusplus
}
#endif

#endif
