/* The types that describe a rate limit and a decision. Times are nanoseconds throughout. */
#ifndef PENSTOCK_LIMIT_H
#define PENSTOCK_LIMIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_MILLISECOND INT64_C(1000000)
#define PENSTOCK_SECOND (1000 * PENSTOCK_MILLISECOND)
#define PENSTOCK_MINUTE (60 * PENSTOCK_SECOND)
#define PENSTOCK_HOUR (60 * PENSTOCK_MINUTE)
#define PENSTOCK_DAY (24 * PENSTOCK_HOUR)

#define PENSTOCK_COUNT_MAX ((UINT64_C(1) << 53) - 1)         /* the largest count, capacity or cost */
#define PENSTOCK_PERIOD_MAX (366 * PENSTOCK_DAY)             /* the longest period or wait */
#define PENSTOCK_FIXED_PERIOD_MAX (10 * PENSTOCK_PERIOD_MAX) /* a fixed window may be this long */
#define PENSTOCK_TIME_MAX (INT64_C(1) << 62)                 /* times run from 0 to this: the year 2116 in Unix time */
#define PENSTOCK_SLOTS_MAX 10000

/* As a limit's count, this admits everything. Decisions by such a limit also have it as their `remaining`. */
#define PENSTOCK_UNLIMITED UINT64_MAX
#define PENSTOCK_NO_WAIT INT64_C(-1) /* as max_wait_ns: refuse any request that would have to wait */

enum penstock_algorithm {
	PENSTOCK_TOKEN_BUCKET = 1, /* bursts up to a capacity, then the rate */
	PENSTOCK_LEAKY_BUCKET,     /* a queue whose output is evenly spaced */
	PENSTOCK_SLIDING_WINDOW,   /* never more than the count in any span of one period */
	PENSTOCK_FIXED_WINDOW,     /* at most the count in each window */
	PENSTOCK_TOTAL,            /* at most the count, ever: it has no period and never refills */
};

/* Defines windows of uneven length, such as the days of a time zone. It must outlive the limits that point to it. */
struct penstock_calendar {
	/* Returns the end of the window that contains unix_ns. The result must be later than unix_ns. Any thread may
	 * call it. */
	int64_t (*window_end)(const struct penstock_calendar *calendar, int64_t unix_ns);
};

/* The limit is from_count per from_period_ns until start_unix_ns, then rises to the full rate in 100 equal steps. */
struct penstock_ramp {
	uint64_t from_count;
	int64_t from_period_ns;
	int64_t start_unix_ns;
	int64_t over_ns; /* 0: no ramp */
};

/* `count` per `period_ns`. The first three fields are required; zero picks the default for the others. A total has only
 * a count, and ignores period_ns. */
struct penstock_limit {
	enum penstock_algorithm algorithm;
	uint64_t count;    /* 0 refuses everything */
	int64_t period_ns; /* at least 1 ms */

	/* For buckets only. Default: count */
	uint64_t capacity;
	/* For buckets only: the longest that a request may be made to wait. By default a token bucket allows no wait,
	 * and a leaky bucket allows as long as its full queue takes to drain. */
	int64_t max_wait_ns;

	/* Warm-up, for buckets only. A cold key (a new one, or one that has had little demand) gets rate / cold_factor
	 * and no burst. It reaches the full rate after warmup_ns of demand. */
	int64_t warmup_ns;
	uint32_t cold_factor; /* Default: 3 */

	/* For a sliding window only. The window is exact as long as count <= slots. Default: 10, or 100 for a period
	 * of a day or more */
	uint32_t slots;

	/* For a fixed window only: start each window at the key's first request, instead of aligning it to the Unix
	 * epoch. */
	bool from_first_request;
	/* For a fixed window only: the calendar decides where windows end, instead of period_ns. */
	const struct penstock_calendar *calendar;

	struct penstock_ramp ramp;
};

enum penstock_verdict {
	PENSTOCK_ALLOW,       /* go ahead, after wait_ns */
	PENSTOCK_DENY,        /* the same request passes after retry_after_ns, if nothing else is charged */
	PENSTOCK_NEVER,       /* the cost is above what the limit can ever hold, the count is 0, or a total is gone */
	PENSTOCK_UNAVAILABLE, /* refused for a reason that is not the caller's fault, such as no memory for a new key */
};

struct penstock_decision {
	enum penstock_verdict verdict;
	uint64_t remaining;     /* the cost that still fits, rounded down */
	int64_t wait_ns;        /* PENSTOCK_ALLOW only, rounded up */
	int64_t retry_after_ns; /* PENSTOCK_DENY and a breaker's refusal only, rounded up */
};

/* What is done to a key. Only a charge can be refused. */
enum penstock_operation {
	PENSTOCK_CHARGE,
	/* Let the key have this much more. A total, and a fixed window until it ends, may go above the count. The other
	 * algorithms give back at most what the key has used. */
	PENSTOCK_TOP_UP,
	PENSTOCK_ADD_USE, /* record this much use, even above the limit */
};

/* Identifies one charge, so that exactly that charge can be refunded. Treat it as opaque. */
struct penstock_mark {
	int64_t charged_ns;
	int64_t due_ns;  /* when the request may go ahead */
	int64_t ends_ns; /* when the key's use would be back at zero, if nothing more is charged */
	uint64_t rate_tag;
};

/* A clock of your own, for tests and simulations. It is called on every thread that uses the object it is given to. */
struct penstock_clock {
	int64_t (*monotonic_ns)(void *context);
	int64_t (*unix_ns)(void *context);
	void (*sleep_ns)(void *context, int64_t duration_ns); /* needed only by the calls that wait */
	void *context;
};

/* Returns: NULL for a valid limit, else a static sentence that says what is wrong with it. */
const char *penstock_limit_problem(const struct penstock_limit *limit);

/* Returns: "allow", "deny", "never" or "unavailable". */
const char *penstock_verdict_name(enum penstock_verdict verdict);

#ifdef __cplusplus
}
#endif

#endif
