/* Retries: exponential backoff with jitter, and a budget that all calls share without a lock. */
#include "penstock/retry.h"

#include <errno.h>
#include <stdlib.h>

#include "core/table/key.h"
#include "util/clock.h"

#define ONE_RETRY UINT64_C(1000000) /* the budget is counted in millionths */
#define CALLS_SAVED 100

struct penstock_retry {
	struct penstock_retry_options options;
	uint64_t earned_by_call, balance_max;
	_Atomic uint64_t balance;
	_Atomic uint64_t draws;
	struct key_secret seed;
	struct clock clock;
};

static struct penstock_retry_options with_defaults(const struct penstock_retry_options *options)
{
	struct penstock_retry_options full = options ? *options : (struct penstock_retry_options){ 0 };
	if (!full.max_backoff_ns)
		full.max_backoff_ns = later(30 * PENSTOCK_SECOND, full.backoff_ns);
	if (!full.backoff_ns)
		full.backoff_ns = earlier(100 * PENSTOCK_MILLISECOND, full.max_backoff_ns);
	full.attempts = full.attempts ? full.attempts : 3;
	full.factor = full.factor != 0 ? full.factor : 2;
	full.jitter = full.jitter == PENSTOCK_NO_JITTER ? 0 : full.jitter != 0 ? full.jitter : 0.5;
	full.deadline_ns = full.deadline_ns ? full.deadline_ns : PENSTOCK_MINUTE;
	full.budget = full.budget != 0 ? full.budget : 0.2;
	full.spare = full.spare ? full.spare : 10;
	return full;
}

const char *penstock_retry_problem(const struct penstock_retry_options *options)
{
	const struct penstock_retry_options full = with_defaults(options);
	if (earlier(full.backoff_ns, full.deadline_ns) < 0 ||
	    later(full.max_backoff_ns, full.deadline_ns) > PENSTOCK_PERIOD_MAX)
		return "a retry's times must be above 0 and at most a year";
	if (full.backoff_ns > full.max_backoff_ns)
		return "the backoff is longer than max_backoff";
	if (!(full.factor >= 1 && full.factor <= 1000))
		return "the factor must be from 1 to 1000";
	if (!(full.jitter >= 0 && full.jitter <= 1 && full.budget > 0 && full.budget <= 1))
		return "jitter and budget are shares of at most 1";
	return NULL;
}

int penstock_retry_new(const struct penstock_retry_options *options, struct penstock_retry **retry)
{
	if (penstock_retry_problem(options))
		return -EINVAL;
	struct key_secret seed;
	const int error = ps_key_secret_random(&seed);
	if (error)
		return error;
	struct penstock_retry *made = calloc(1, sizeof *made);
	if (!made)
		return -ENOMEM;
	made->options = with_defaults(options);
	made->earned_by_call = (uint64_t)(made->options.budget * ONE_RETRY);
	made->balance = made->options.spare * ONE_RETRY;
	made->balance_max = made->balance + CALLS_SAVED * made->earned_by_call;
	made->seed = seed;
	ps_clock_init(&made->clock, made->options.clock);
	*retry = made;
	return 0;
}

void penstock_retry_free(struct penstock_retry *retry)
{
	free(retry);
}

struct penstock_attempts penstock_retry_begin(struct penstock_retry *retry)
{
	uint64_t balance = retry->balance;
	while (balance < retry->balance_max &&
	       !atomic_compare_exchange_weak(&retry->balance, &balance,
	                                     least(balance + retry->earned_by_call, retry->balance_max)))
		continue;
	return (struct penstock_attempts){ retry, clock_now(&retry->clock).monotonic_ns + retry->options.deadline_ns,
		                           1 };
}

static bool spend(struct penstock_retry *retry)
{
	uint64_t balance = retry->balance;
	while (balance >= ONE_RETRY)
		if (atomic_compare_exchange_weak(&retry->balance, &balance, balance - ONE_RETRY))
			return true;
	return false;
}

/* A random number from 0 to below 1. */
static double draw(struct penstock_retry *retry)
{
	const uint64_t number = retry->draws++;
	return (double)ps_key_hash(&retry->seed, &number, sizeof number).high / (UINT32_MAX + 1.0);
}

/* A power too large for a double is infinite, and the cap takes care of that. */
static int64_t backoff_after(struct penstock_retry *retry, uint32_t attempt)
{
	const struct penstock_retry_options *options = &retry->options;
	double backoff_ns = (double)options->backoff_ns, power = options->factor;
	for (uint32_t exponent = attempt - 1; exponent; exponent /= 2) {
		backoff_ns *= exponent % 2 ? power : 1;
		power *= power;
	}
	if (backoff_ns > (double)options->max_backoff_ns)
		backoff_ns = (double)options->max_backoff_ns;
	return (int64_t)(backoff_ns * (1 - options->jitter * draw(retry)));
}

enum penstock_retry_step penstock_retry_next(struct penstock_attempts *attempts, int64_t retry_after_ns,
                                             int64_t *delay_ns)
{
	struct penstock_retry *retry = attempts->retry;
	if (attempts->made >= retry->options.attempts)
		return PENSTOCK_OUT_OF_ATTEMPTS;
	const int64_t left_ns = attempts->deadline_ns - clock_now(&retry->clock).monotonic_ns;
	const int64_t backoff_ns = backoff_after(retry, attempts->made);
	if (later(retry_after_ns, 0) > left_ns - backoff_ns)
		return PENSTOCK_OUT_OF_TIME;
	if (!spend(retry))
		return PENSTOCK_OUT_OF_BUDGET;
	attempts->made++;
	*delay_ns = later(retry_after_ns, 0) + backoff_ns;
	return PENSTOCK_TRY_AGAIN;
}

bool penstock_retry_wait(struct penstock_attempts *attempts, int64_t retry_after_ns)
{
	int64_t delay_ns;
	if (penstock_retry_next(attempts, retry_after_ns, &delay_ns) != PENSTOCK_TRY_AGAIN)
		return false;
	ps_clock_sleep(&attempts->retry->clock, delay_ns);
	return true;
}
