#include "util/clock.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define ANCHOR_SPAN_NS (10 * PENSTOCK_MILLISECOND)
/* A reading of the system's clock that took longer was interrupted, so it cannot be matched to the counter. */
#define READING_TICKS_MAX 2000
/* Two scales agree if they differ by less than one part in this many, which is 2.5 microseconds between anchors. */
#define SCALE_TOLERANCE 4096

static bool cpu_has_invariant_counter(void)
{
#ifdef __x86_64__
	unsigned eax, ebx, ecx, edx;
	return __get_cpuid(0x80000007, &eax, &ebx, &ecx, &edx) && edx & 1U << 8;
#else
	return false;
#endif
}

/* The kernel keeps this source only while the counters of all cores agree. */
static bool kernel_uses_counter(void)
{
	FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
	if (!file)
		return false;
	char name[8];
	const bool uses_counter = fgets(name, sizeof name, file) && strcmp(name, "tsc\n") == 0;
	fclose(file);
	return uses_counter;
}

void ps_clock_init(struct clock *clock, const struct penstock_clock *custom)
{
	*clock = (struct clock){ .has_counter = !custom && cpu_has_invariant_counter() && kernel_uses_counter() };
	if (custom)
		clock->custom = *custom;
}

/* A measured scale is trusted only when it agrees with the previous one. So after the machine is suspended or migrated,
 * the system's clock is read directly for two spans. */
static void move_anchor(struct clock *clock, uint64_t ticks, struct moment now)
{
	const uint64_t elapsed_ticks = ticks - clock->anchor_ticks;
	const uint64_t elapsed_ns = (uint64_t)(now.monotonic_ns - clock->anchor_ns);
	const uint64_t old_scale = clock->scale;
	const uint64_t scale =
	        elapsed_ticks > elapsed_ns >> 8 ? divide_down((uint128)elapsed_ns << 32, elapsed_ticks) : 0;
	const bool agrees = greatest(scale, old_scale) - least(scale, old_scale) < scale / SCALE_TOLERANCE;
	clock->span_ticks = agrees ? ((uint64_t)ANCHOR_SPAN_NS << 32) / scale : 0;
	clock->scale = scale;
	clock->anchor_ticks = ticks;
	clock->anchor_ns = now.monotonic_ns;
	clock->unix_offset_ns = now.unix_ns - now.monotonic_ns;
}

struct moment ps_clock_now_slow(struct clock *clock)
{
	const struct penstock_clock *custom = &clock->custom;
	if (custom->monotonic_ns) {
		const int64_t monotonic_ns = custom->monotonic_ns(custom->context);
		return moment_of(monotonic_ns + clock->lead_ns,
		                 custom->unix_ns ? custom->unix_ns(custom->context) : monotonic_ns);
	}
	unsigned version = clock->version;
	const uint64_t before = clock->has_counter ? clock_ticks() : 0;
	const int64_t monotonic_ns = system_monotonic_ns() + clock->lead_ns;
	const struct moment now = moment_of(monotonic_ns, system_unix_ns());
	if (!clock->has_counter || monotonic_ns - clock->anchor_ns < ANCHOR_SPAN_NS)
		return now;
	if (clock_ticks() - before < READING_TICKS_MAX && version % 2 == 0 &&
	    atomic_compare_exchange_strong(&clock->version, &version, version + 1)) {
		move_anchor(clock, before, now);
		clock->version = version + 2;
	}
	return now;
}

void ps_clock_resume(struct clock *clock, struct moment saved)
{
	const struct moment now = ps_clock_now_slow(clock);
	saved = moment_of(saved.monotonic_ns, saved.unix_ns);
	const int64_t stopped_ns =
	        earlier(later(now.unix_ns - saved.unix_ns, 0), PENSTOCK_TIME_MAX - saved.monotonic_ns);
	const int64_t step_ns = saved.monotonic_ns + stopped_ns - now.monotonic_ns;
	clock->lead_ns += step_ns;
	clock->anchor_ns += step_ns;
	clock->unix_offset_ns -= step_ns;
}

void ps_clock_sleep(const struct clock *clock, int64_t duration_ns)
{
	if (clock->custom.sleep_ns) {
		clock->custom.sleep_ns(clock->custom.context, duration_ns);
		return;
	}
	struct timespec left = { .tv_sec = duration_ns / PENSTOCK_SECOND, .tv_nsec = duration_ns % PENSTOCK_SECOND };
	while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR)
		continue;
}
