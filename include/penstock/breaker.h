/* A circuit breaker stops calls to a backend that is failing or slow, and later tries it again.
 *
 * Threads: any number of threads may share a breaker, but none may be using it during penstock_breaker_free().
 * Times are nanoseconds. */
#ifndef PENSTOCK_BREAKER_H
#define PENSTOCK_BREAKER_H

#include "penstock/limit.h"
#include "penstock/result.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_WINDOW_CALLS_MAX 100000
#define PENSTOCK_PROBES_MAX 1000

enum penstock_breaker_state {
	PENSTOCK_CLOSED,    /* calls pass, and are counted */
	PENSTOCK_OPEN,      /* none pass */
	PENSTOCK_HALF_OPEN, /* `probes` trial calls pass; it closes if all succeed, and opens if one fails */
	PENSTOCK_FORCED_OPEN,
	PENSTOCK_FORCED_CLOSED,
};

struct penstock_breaker_change {
	enum penstock_breaker_state from, to;
	const char *reason; /* a static phrase, such as "too many calls failed" */
};

/* Give at least one of the three thresholds. Zero picks the default for the other fields. */
struct penstock_breaker_options {
	/* The breaker opens when any threshold is reached, provided that the window of recent calls holds at least
	 * min_calls. A ratio must be above 0 and at most 1. */
	double failure_ratio;
	uint32_t failure_count;
	double slow_ratio;
	int64_t slow_after_ns; /* with slow_ratio: a call that takes longer is slow, whether or not it fails */

	uint32_t min_calls;    /* default: failure_count if that is the only threshold, else 10; at most window_calls */
	int64_t window_ns;     /* the window's length; it slides forward in 20 steps. Default: 10 s */
	uint32_t window_calls; /* instead of window_ns: the window holds this many of the latest calls */

	int64_t open_for_ns;      /* default: 5 s */
	uint32_t probes;          /* default: 1 */
	int64_t probe_timeout_ns; /* a trial call fails if it has no result within this time. Default: 1 min */

	/* Optional. Called on each change of state. It runs with the breaker locked, so changes are reported in order,
	 * and it must not call this breaker. */
	void (*changed)(void *context, const struct penstock_breaker_change *change);
	void *context;
	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* Returns: NULL for valid options, else a static sentence that says what is wrong with them. */
const char *penstock_breaker_problem(const struct penstock_breaker_options *options);

struct penstock_breaker;

/* Returns: 0, -EINVAL or -ENOMEM. */
int penstock_breaker_new(const struct penstock_breaker_options *options, struct penstock_breaker **breaker);
void penstock_breaker_free(struct penstock_breaker *breaker);

/* One admitted call. It needs no freeing, and must not outlive its breaker. Treat it as opaque. */
struct penstock_pass {
	struct penstock_breaker *breaker; /* NULL if the call was refused or has been finished */
	uint64_t epoch;
	int64_t since_ns;
	uint32_t trial;
};

/* Ask whether a call may go ahead.
 * Returns: PENSTOCK_ALLOW, or PENSTOCK_UNAVAILABLE with retry_after_ns set to how long to wait before asking again. */
struct penstock_decision penstock_breaker_enter(struct penstock_breaker *breaker, struct penstock_pass *pass);

/* Record the call's result. The result is ignored if the breaker has changed state since the call was admitted. If a
 * trial call ends with PENSTOCK_NO_RESULT, another call may be tried in its place. This does nothing to a pass that is
 * zeroed, refused or finished. */
void penstock_pass_finish(struct penstock_pass *pass, enum penstock_result result);

/* Put the breaker in a state, with an empty window. The forced states last until the next such call; PENSTOCK_CLOSED
 * resumes normal operation. */
void penstock_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state);

struct penstock_breaker_status {
	enum penstock_breaker_state state;
	uint64_t calls, failures, slow_calls; /* in the window */
	int64_t retry_after_ns;               /* 0 if a call would pass now */
};

/* A breaker has no timer. A change of state that has become due takes place during the next call, such as this one. */
struct penstock_breaker_status penstock_breaker_get_status(struct penstock_breaker *breaker);
#define penstock_breaker_status(...) penstock_breaker_get_status(__VA_ARGS__)

/* Returns: "closed", "open", "half-open", "forced open" or "forced closed". */
const char *penstock_breaker_state_name(enum penstock_breaker_state state);

#ifdef __cplusplus
}
#endif

#endif
