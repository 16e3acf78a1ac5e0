/* A circuit breaker stops calls to a backend that is failing or slow, and later tries it again.
 *
 * Threads: any number may share a breaker, but none may overlap penstock_breaker_free(). Times are nanoseconds. */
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
	/* It opens when any of these is reached, once the window holds min_calls. Ratios are above 0, up to 1. */
	double failure_ratio;
	uint32_t failure_count;
	double slow_ratio;
	int64_t slow_after_ns; /* with slow_ratio: a call that takes longer is slow, whether or not it fails */

	uint32_t min_calls;    /* default: failure_count if that is the only threshold, else 10; at most window_calls */
	int64_t window_ns;     /* calls leave the window in 20 steps. Default: 10 s */
	uint32_t window_calls; /* instead of window_ns: the window is this many latest calls */

	int64_t open_for_ns;      /* default: 5 s */
	uint32_t probes;          /* default: 1 */
	int64_t probe_timeout_ns; /* a trial with no result by then has failed. Default: 1 min */

	/* Optional. It runs with the breaker locked, so changes come in order, and it must not call this breaker. */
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
	struct penstock_breaker *breaker; /* NULL if refused or finished */
	uint64_t epoch;
	int64_t since_ns;
	uint32_t trial;
};

/* Returns: PENSTOCK_ALLOW, or PENSTOCK_UNAVAILABLE with the time at which it is worth asking again. */
struct penstock_decision penstock_breaker_enter(struct penstock_breaker *breaker, struct penstock_pass *pass);

/* Record the call's result, unless the breaker has changed state since the call was admitted. With PENSTOCK_NO_RESULT a
 * trial call's place is freed for another. It does nothing to a pass that is zeroed, refused or finished. */
void penstock_pass_finish(struct penstock_pass *pass, enum penstock_result result);

/* Put the breaker in a state, with an empty window. The forced states last until the next such call; PENSTOCK_CLOSED
 * resumes normal operation. */
void penstock_breaker_force(struct penstock_breaker *breaker, enum penstock_breaker_state state);

struct penstock_breaker_status {
	enum penstock_breaker_state state;
	uint64_t calls, failures, slow_calls; /* in the window */
	int64_t retry_after_ns;               /* 0 if a call would pass now */
};

/* A breaker has no timer: changes of state that are due by now happen in calls such as this one. */
struct penstock_breaker_status penstock_breaker_get_status(struct penstock_breaker *breaker);
#define penstock_breaker_status(...) penstock_breaker_get_status(__VA_ARGS__)

/* Returns: "closed", "open", "half-open", "forced open" or "forced closed". */
const char *penstock_breaker_state_name(enum penstock_breaker_state state);

#ifdef __cplusplus
}
#endif

#endif
