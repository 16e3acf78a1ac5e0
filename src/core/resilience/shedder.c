/* The CPU load shedder. Each tenth of a second, the share of work that passes is scaled by target / usage. That share
 * is handed out from the highest priority down, according to how much work each priority offered lately. */
#include "penstock/shedder.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "util/clock.h"

#define INTERVAL_NS (100 * PENSTOCK_MILLISECOND)
#define RISE_MAX 1.25  /* in one interval */
#define SATURATED 0.97 /* from here, usage no longer shows how much more is wanted */
#define SATURATED_CUT 0.7
#define SHARE_MIN 0.001 /* some work must pass, to show what it costs */

struct priority_class {
	double offered; /* calls in this interval, plus half of the previous figure */
	double share;
	double credit; /* a call passes each time that the shares add up to 1 */
};

struct penstock_shedder {
	pthread_mutex_t mutex;
	struct penstock_shedder_options options;
	struct penstock_shedder_status status;
	int64_t measured_ns, cpu_ns;
	struct priority_class classes[PENSTOCK_PRIORITY_MAX + 1];
	struct clock clock;
};

static int64_t process_cpu_ns(__attribute__((unused)) void *context)
{
	return system_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static double usable_cores(void)
{
	cpu_set_t set;
	return sched_getaffinity(0, sizeof set, &set) ? CPU_SETSIZE : CPU_COUNT(&set);
}

static double clamp(double value, double lowest, double highest)
{
	return value < lowest ? lowest : value > highest ? highest : value;
}

static void distribute_shares(struct penstock_shedder *shedder)
{
	double room = 0;
	for (size_t priority = 0; priority <= PENSTOCK_PRIORITY_MAX; priority++)
		room += shedder->classes[priority].offered * shedder->status.admitted;
	for (size_t priority = PENSTOCK_PRIORITY_MAX + 1; priority--;) {
		struct priority_class *class = &shedder->classes[priority];
		const bool fits = shedder->status.admitted == 1 || class->offered <= room;
		class->share = fits ? 1 : room > 0 ? room / class->offered : 0;
		room -= class->offered;
		class->offered /= 2;
	}
}

int penstock_shedder_new(const struct penstock_shedder_options *options, struct penstock_shedder **shedder)
{
	struct penstock_shedder_options full = options ? *options : (struct penstock_shedder_options){ 0 };
	full.target = full.target != 0 ? full.target : 0.8;
	full.cores = full.cores != 0 ? full.cores : usable_cores();
	full.cpu_ns = full.cpu_ns ? full.cpu_ns : process_cpu_ns;
	if (!(full.target > 0 && full.target <= 1 && full.cores > 0))
		return -EINVAL;
	struct penstock_shedder *made = malloc(sizeof *made);
	if (!made)
		return -ENOMEM;
	*made = (struct penstock_shedder){ .mutex = PTHREAD_MUTEX_INITIALIZER, .options = full, .status.admitted = 1 };
	ps_clock_init(&made->clock, full.clock);
	made->measured_ns = clock_now(&made->clock).monotonic_ns;
	made->cpu_ns = full.cpu_ns(full.context);
	distribute_shares(made);
	*shedder = made;
	return 0;
}

void penstock_shedder_free(struct penstock_shedder *shedder)
{
	if (shedder)
		pthread_mutex_destroy(&shedder->mutex);
	free(shedder);
}

static void measure(struct penstock_shedder *shedder, int64_t now_ns)
{
	const struct penstock_shedder_options *options = &shedder->options;
	const int64_t cpu_ns = options->cpu_ns(options->context);
	const double elapsed_ns = (double)(now_ns - shedder->measured_ns);
	const double usage = (double)later(cpu_ns - shedder->cpu_ns, 1) / elapsed_ns / options->cores;
	const double cut = usage >= SATURATED ? SATURATED_CUT : 1;
	const double scale = clamp(cut * options->target / usage, 0, RISE_MAX * elapsed_ns / INTERVAL_NS);
	shedder->status =
	        (struct penstock_shedder_status){ usage, clamp(shedder->status.admitted * scale, SHARE_MIN, 1) };
	shedder->measured_ns = now_ns;
	shedder->cpu_ns = cpu_ns;
	distribute_shares(shedder);
}

static void lock_and_measure(struct penstock_shedder *shedder)
{
	const int64_t now_ns = clock_now(&shedder->clock).monotonic_ns;
	pthread_mutex_lock(&shedder->mutex);
	if (now_ns - shedder->measured_ns >= INTERVAL_NS)
		measure(shedder, now_ns);
}

bool penstock_shedder_admits(struct penstock_shedder *shedder, unsigned priority)
{
	struct priority_class *class = &shedder->classes[least(priority, PENSTOCK_PRIORITY_MAX)];
	lock_and_measure(shedder);
	class->offered++;
	class->credit += class->share;
	const bool admits = class->credit >= 1;
	class->credit -= admits;
	pthread_mutex_unlock(&shedder->mutex);
	return admits;
}

struct penstock_shedder_status penstock_shedder_get_status(struct penstock_shedder *shedder)
{
	lock_and_measure(shedder);
	const struct penstock_shedder_status status = shedder->status;
	pthread_mutex_unlock(&shedder->mutex);
	return status;
}
