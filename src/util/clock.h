/* Time. The system_ functions ask the kernel. Decisions use a `struct clock`, which a test can replace, and which reads
 * the CPU's time-stamp counter where the CPU and the kernel both say that it is steady. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "penstock/limit.h"
#include "util/arithmetic.h"

static inline int64_t system_clock_ns(clockid_t id)
{
	struct timespec now;
	clock_gettime(id, &now);
	return now.tv_sec * PENSTOCK_SECOND + now.tv_nsec;
}

static inline int64_t system_monotonic_ns(void)
{
	return system_clock_ns(CLOCK_MONOTONIC);
}

static inline int64_t system_unix_ns(void)
{
	return system_clock_ns(CLOCK_REALTIME);
}

/* A deadline for wait_on(), that long from now. */
static inline struct timespec wait_deadline(int64_t duration_ns)
{
	const int64_t ns = system_monotonic_ns() + earlier(duration_ns, PENSTOCK_PERIOD_MAX);
	return (struct timespec){ ns / PENSTOCK_SECOND, ns % PENSTOCK_SECOND };
}

/* Returns: false once the deadline has passed. */
static inline bool wait_on(pthread_cond_t *condition, pthread_mutex_t *mutex, struct timespec deadline)
{
	return !pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}

/* One instant on both clocks. Fixed windows follow unix_ns, the other algorithms monotonic_ns. */
struct moment {
	int64_t monotonic_ns;
	int64_t unix_ns;
};

/* Times from outside are held to the range in which the algorithms cannot overflow. */
static inline struct moment moment_of(int64_t monotonic_ns, int64_t unix_ns)
{
	return (struct moment){ .monotonic_ns = earlier(later(monotonic_ns, 0), PENSTOCK_TIME_MAX),
		                .unix_ns = earlier(later(unix_ns, 0), PENSTOCK_TIME_MAX) };
}

static inline bool period_is_valid(int64_t period_ns)
{
	return period_ns >= PENSTOCK_MILLISECOND && period_ns <= PENSTOCK_PERIOD_MAX;
}

/* Between two anchors, 10 ms apart, time is extrapolated from the counter. It stays within a few microseconds of the
 * system's clocks, and may step back by as much at an anchor; the algorithms never let a key's time run backwards. */
struct clock {
	atomic_uint version;         /* odd while the anchor moves */
	_Atomic uint64_t span_ticks; /* how far the anchor is trusted: 0 until two measured scales agree */
	_Atomic uint64_t anchor_ticks;
	_Atomic uint64_t scale; /* nanoseconds per tick, times 2^32 */
	_Atomic int64_t anchor_ns;
	_Atomic int64_t unix_offset_ns;
	int64_t lead_ns; /* how far this clock is ahead of the system's monotonic one */
	bool has_counter;
	struct penstock_clock custom;
};

/* custom: NULL for the system's clocks. */
void ps_clock_init(struct clock *clock, const struct penstock_clock *custom);

/* Continues an earlier process's monotonic time, adding what the wall clock says has passed since `saved`. This is
 * needed because the system's monotonic clock restarts at each boot. Call it before other threads use the clock. */
void ps_clock_resume(struct clock *clock, struct moment saved);

void ps_clock_sleep(const struct clock *clock, int64_t duration_ns);
struct moment ps_clock_now_slow(struct clock *clock);

static inline uint64_t clock_ticks(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

/* Returns: false if the counter cannot be trusted now, and the system's clock must be read. */
static inline bool clock_extrapolate(const struct clock *clock, struct moment *now)
{
	const unsigned version = atomic_load_explicit(&clock->version, memory_order_acquire);
	const uint64_t span = atomic_load_explicit(&clock->span_ticks, memory_order_acquire);
	if (UNLIKELY(!span))
		return false;
	const uint64_t elapsed = clock_ticks() - atomic_load_explicit(&clock->anchor_ticks, memory_order_acquire);
	const uint64_t scale = atomic_load_explicit(&clock->scale, memory_order_acquire);
	const int64_t anchor_ns = atomic_load_explicit(&clock->anchor_ns, memory_order_acquire);
	const int64_t unix_offset_ns = atomic_load_explicit(&clock->unix_offset_ns, memory_order_acquire);
	if (UNLIKELY(elapsed >= span || atomic_load_explicit(&clock->version, memory_order_relaxed) != (version & ~1U)))
		return false;
	const int64_t now_ns = anchor_ns + (int64_t)(elapsed * scale >> 32);
	*now = (struct moment){ .monotonic_ns = now_ns, .unix_ns = now_ns + unix_offset_ns };
	return true;
}

/* Threads: any number may share one clock. */
static inline struct moment clock_now(struct clock *clock)
{
	struct moment now;
	return LIKELY(clock_extrapolate(clock, &now)) ? now : ps_clock_now_slow(clock);
}
