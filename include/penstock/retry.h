/* Retries with exponential backoff and jitter. A deadline and a retry budget keep them from multiplying an overload.
 *
 * Threads: share one penstock_retry among all the calls to one backend, since it holds their budget.
 * Times are nanoseconds. */
#ifndef PENSTOCK_RETRY_H
#define PENSTOCK_RETRY_H

#include "penstock/limit.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_NO_JITTER (-1.0)

/* Zero picks the default for each field. */
struct penstock_retry_options {
	uint32_t attempts;      /* including the first. Default: 3 */
	int64_t backoff_ns;     /* the first backoff. Default: 100 ms, or max_backoff_ns if that is less */
	double factor;          /* each backoff is this multiple of the last; at least 1. Default: 2 */
	int64_t max_backoff_ns; /* default: 30 s, or backoff_ns if that is more */
	double jitter;          /* up to this share is taken off each backoff at random. Default: 0.5 */
	int64_t deadline_ns;    /* no attempt starts more than this long after the first. Default: 1 min */

	/* The retry budget, which all calls share. Each call adds `budget` retries to it (`budget` is at most 1), and
	 * each retry takes one out. It starts with `spare` retries, and never holds more than `spare` + 100 * `budget`.
	 * Defaults: 0.2 for `budget`, and 10 for `spare`. */
	double budget;
	uint32_t spare;

	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* Returns: NULL for valid options, else a static sentence that says what is wrong with them. */
const char *penstock_retry_problem(const struct penstock_retry_options *options);

struct penstock_retry;

/* options: NULL for the defaults. Returns: 0, -EINVAL, or another -errno. */
int penstock_retry_new(const struct penstock_retry_options *options, struct penstock_retry **retry);
void penstock_retry_free(struct penstock_retry *retry);

/* Tracks the attempts made for one call. It needs no freeing. */
struct penstock_attempts {
	struct penstock_retry *retry;
	int64_t deadline_ns; /* monotonic */
	uint32_t made;
};

/* Call it before the first attempt. */
struct penstock_attempts penstock_retry_begin(struct penstock_retry *retry);

enum penstock_retry_step {
	PENSTOCK_TRY_AGAIN,
	PENSTOCK_OUT_OF_ATTEMPTS,
	PENSTOCK_OUT_OF_TIME,
	PENSTOCK_OUT_OF_BUDGET,
};

/* Call it after an attempt has failed. It never blocks. retry_after_ns is the delay that the backend asked for, for
 * example in a Retry-After header, or 0. The backoff is added to that delay, so that clients that were all given the
 * same time do not come back together.
 * Returns: PENSTOCK_TRY_AGAIN, with *delay_ns set and the budget charged; or the reason not to try again. */
enum penstock_retry_step penstock_retry_next(struct penstock_attempts *attempts, int64_t retry_after_ns,
                                             int64_t *delay_ns);

/* penstock_retry_next(), followed by a sleep for the delay. Returns: whether to try again. */
bool penstock_retry_wait(struct penstock_attempts *attempts, int64_t retry_after_ns);

#ifdef __cplusplus
}
#endif

#endif
