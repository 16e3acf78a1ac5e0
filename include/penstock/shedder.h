/* A load shedder refuses just enough work to keep this process's CPU use at a target, lowest priority first.
 *
 * Threads: any number of threads may share a shedder, but none may be using it during penstock_shedder_free(). It
 *          starts no thread. */
#ifndef PENSTOCK_SHEDDER_H
#define PENSTOCK_SHEDDER_H

#include "penstock/limit.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_PRIORITY_MAX 7

struct penstock_shedder;

/* Zero picks the default for each field. */
struct penstock_shedder_options {
	double target; /* the share of `cores` to use, up to 1. Default: 0.8 */
	/* The number of cores available, such as a container's CPU quota, or 1 for a single thread. Default: the number
	 * of cores that the calling thread may run on */
	double cores;

	/* Returns the CPU time used so far, for example by a whole cgroup. It must not call the shedder. Default: this
	 * process's CPU time */
	int64_t (*cpu_ns)(void *context);
	void *context;
	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* options: NULL for the defaults. Returns: 0, -EINVAL or -ENOMEM. */
int penstock_shedder_new(const struct penstock_shedder_options *options, struct penstock_shedder **shedder);
void penstock_shedder_free(struct penstock_shedder *shedder);

/* Ask before each piece of work. priority: from 0, which is shed first, to PENSTOCK_PRIORITY_MAX. */
bool penstock_shedder_admits(struct penstock_shedder *shedder, unsigned priority);

struct penstock_shedder_status {
	double usage;    /* the share of `cores` in use at the last measurement */
	double admitted; /* the share of the offered work that now passes */
};

struct penstock_shedder_status penstock_shedder_get_status(struct penstock_shedder *shedder);
#define penstock_shedder_status(...) penstock_shedder_get_status(__VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
