/* A gate is a concurrency limiter: it limits how many calls run at once, for each key. A call holds a permit while it
 * runs. The limit is either fixed, or adapts to the backend's latency.
 *
 * Threads: any number of threads may share a gate, but none may be using it during penstock_gate_free(). Only one
 *          thread at a time may use a permit.
 * Memory:  grows with the number of keys that have a call running or waiting.
 * Times are nanoseconds. */
#ifndef PENSTOCK_CONCURRENCY_H
#define PENSTOCK_CONCURRENCY_H

#include "penstock/limit.h"
#include "penstock/result.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As a limit, this makes the gate find the backend's capacity by itself. Such a gate ignores keys. */
#define PENSTOCK_AUTO UINT32_MAX
#define PENSTOCK_PERMITS_MAX 1000000

struct penstock_gate;

struct penstock_gate_options {
	uint32_t limit;                     /* 0 refuses everything */
	uint32_t min_limit, max_limit;      /* for PENSTOCK_AUTO. Defaults: 1 and 1000 */
	uint32_t queue;                     /* the most calls that may wait, for each key. Default: 1000 */
	const struct penstock_clock *clock; /* copied. Default: the system's */
};

/* Returns: 0, -EINVAL for a number above PENSTOCK_PERMITS_MAX or min_limit above max_limit, or another -errno. */
int penstock_gate_new(const struct penstock_gate_options *options, struct penstock_gate **gate);

/* Release its permits first. NULL is fine. */
void penstock_gate_free(struct penstock_gate *gate);

/* A request for a permit. A zeroed claim has no key, does not wait, and may take the last free permit. */
struct penstock_claim {
	const void *key; /* not retained */
	size_t key_length;
	int64_t max_wait_ns;
	/* The call's priority, given as the share of the limit (at least 0, and below 1) that it must leave free for
	 * other calls. Waiting calls are served lowest reserve first, then in order of arrival. When the queue is full,
	 * its last call is dropped to make room for one with a lower reserve. */
	double reserve;
};

enum penstock_permit_state {
	PENSTOCK_PERMIT_NONE, /* refused, timed out or released */
	PENSTOCK_PERMIT_WAITING,
	PENSTOCK_PERMIT_HELD,
};

/* A permit must stay at the same address from when it is asked for until it is released or found to be
 * PENSTOCK_PERMIT_NONE. */
struct penstock_permit {
	/* For penstock_gate_join(): called when the wait is over. It runs on any thread with the gate locked, so it
	 * should do no more than wake the permit's owner. */
	void (*wake)(void *context);
	void *context;

	/* Private. */
	struct penstock_gate *gate;
	struct penstock_key_queue *queue;
	struct penstock_permit *previous, *next;
	int64_t since_ns, deadline_ns, stamp_us;
	uint32_t limit, reserve;
	enum penstock_permit_state state;
	bool is_unserved;
};

/* Take a permit. `claim` may be NULL, which is the same as a zeroed claim.
 * Blocking: for up to the claim's max_wait_ns, measured in real time.
 * Returns:  whether the permit is held. */
bool penstock_gate_enter(struct penstock_gate *gate, const struct penstock_claim *claim,
                         struct penstock_permit *permit);

/* penstock_gate_enter() for event loops: it never blocks. Set permit->wake first. While the permit is waiting, call
 * penstock_permit_poll() when it is woken and when max_wait_ns has passed. */
enum penstock_permit_state penstock_gate_join(struct penstock_gate *gate, const struct penstock_claim *claim,
                                              struct penstock_permit *permit);
enum penstock_permit_state penstock_permit_poll(struct penstock_permit *permit);

/* Give the permit back, or leave the queue. This does nothing to a permit that is zeroed, refused or released, so it is
 * safe to call on every code path. If a result is given, a PENSTOCK_AUTO gate uses the time for which the permit was
 * held to adjust its limit. */
void penstock_permit_release(struct penstock_permit *permit, enum penstock_result result);

struct penstock_gate_status {
	uint32_t limit;     /* the current limit for each key */
	uint64_t in_flight; /* this and `waiting` are totals over all keys */
	uint64_t waiting;
};

struct penstock_gate_status penstock_gate_get_status(struct penstock_gate *gate);
#define penstock_gate_status(...) penstock_gate_get_status(__VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
