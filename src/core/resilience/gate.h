/* The inside of a gate (a concurrency limiter), and its interface for callers such as the rule engine that supply their
 * own keys and monotonic time. One mutex covers the whole gate. */
#pragma once

#include <pthread.h>

#include "core/resilience/adaptive.h"
#include "core/table/key_map.h"
#include "core/table/local_hash.h"
#include "penstock/concurrency.h"
#include "util/clock.h"
#include "util/heap.h"

#define GATE_DEFAULT_QUEUE 1000
#define GATE_DEFAULT_MAX_LIMIT 1000

/* What a leased gate knows about a key's record in the store. */
struct key_lease {
	struct heap_node next_report; /* when the next report to the store is due */
	int64_t recorded_until_ns;    /* when the record expires at the latest; 0 if there is none */
	uint32_t held_elsewhere;
	bool report_in_flight;
	bool is_dirty; /* it has changed since the last report was made */
};

/* One key of a gate while it is in use: its count of permits and its queue of waiters. */
struct penstock_key_queue {
	struct key_map_node node;
	uint32_t in_flight, waiting;
	struct penstock_permit *first, *last;
	struct key_lease lease;
};

/* length_ns is above 0 if the gate's permits are shared through a store: see leases.h. */
struct gate_leases {
	void (*wake)(void *context);
	void *context;
	int64_t length_ns;
	struct heap reports_due;
};

struct penstock_gate {
	_Atomic uint64_t counted; /* the lock-free path: see concurrency.c */
	pthread_mutex_t mutex;
	struct key_map queues;
	uint64_t in_flight, waiting;
	uint32_t limit;
	uint32_t max_waiting; /* for each key */
	struct adaptive adaptive;
	struct gate_leases leases;

	atomic_uint references; /* penstock_gate_free drops one */
	struct clock clock;
	struct local_hash hash;
};

/* Applies new options, which must be valid; `clock` is ignored. Permits and waiters stay. */
void ps_gate_configure(struct penstock_gate *gate, const struct penstock_gate_options *options);

struct gate_request {
	struct key key;
	uint32_t limit; /* this key's, or PENSTOCK_AUTO for the gate's own */
	uint32_t reserve;
	int64_t max_wait_ns;
};

/* If the refusal is due to a lack of memory or an unreachable store, permit->is_unserved is set.
 * Returns: the permit's state. Unless it is waiting, *remaining is how many more such calls would pass now. */
enum penstock_permit_state ps_gate_join(struct penstock_gate *gate, const struct gate_request *request, int64_t now_ns,
                                        struct penstock_permit *permit, uint32_t *remaining);
enum penstock_permit_state ps_gate_poll(struct penstock_permit *permit, int64_t now_ns, uint32_t *remaining);

/* Hands the held permit or the place in the queue of `from` over to `to`, under the limit of `request`. Set to->wake
 * first.
 * Returns: false, with nothing changed, if `from` neither holds nor waits, or if its permit does not fit that limit. */
bool ps_gate_transfer(struct penstock_permit *from, struct penstock_permit *to, const struct gate_request *request,
                      int64_t now_ns);

/* Whether a permit that was left waiting really had to queue. On a leased gate every call waits for the store's answer,
 * and that alone does not count. */
bool ps_gate_has_queued(const struct penstock_permit *permit);

/* Returns: how many such calls would pass now, as far as this process knows. */
uint32_t ps_gate_look(struct penstock_gate *gate, const struct gate_request *request, int64_t now_ns);

/* Tell an adaptive gate how a call that still holds its permit has ended. */
void ps_gate_learn(struct penstock_gate *gate, enum penstock_result result, int64_t latency_ns, int64_t now_ns);
void ps_gate_release(struct penstock_permit *permit, int64_t now_ns);

/* ---- With the gate locked ---- */

/* How many of `limit` permits a call with this reserve may fill. */
static inline uint32_t permits_usable(uint32_t limit, uint32_t reserve)
{
	return limit - (uint32_t)((uint64_t)limit * reserve / WHOLE_SHARE);
}

/* Take a waiter off its queue, and wake its owner. */
void ps_gate_end_wait(struct penstock_gate *gate, struct penstock_permit *permit, enum penstock_permit_state state,
                      int64_t now_ns);

/* Schedules a report to the store, because a key of a leased gate has changed. */
void ps_lease_note_change(struct penstock_gate *gate, struct penstock_key_queue *queue);
