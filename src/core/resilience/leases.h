/* A gate whose permits are shared with other processes through a store. Every call waits in its key's queue until the
 * lease renewer, which the store provides, has reported the key to the store and passed the answer back.
 *
 * Each report holds the key's whole state, so a lost or repeated message does no harm, and the store always counts at
 * least as many permits as this process holds. Only one report for a key is in flight at a time.
 *
 * A key with waiters is reported again on news that a permit was released elsewhere. Otherwise it polls, and the more
 * keys have waiters, the less often each does. */
#pragma once

#include "core/resilience/gate.h"

#define LEASE_WAITERS_MAX 64

struct lease_waiter {
	uint32_t open;    /* it may go while the fleet holds fewer permits than this */
	uint32_t reserve; /* waiters go in order of this, and then of their stamps */
	int64_t stamp_us; /* when the store first heard of it; 0 for a new one */
};

struct lease_report {
	struct penstock_key_queue *key_queue;
	struct key key;
	int64_t made_ns;
	uint32_t held, waiting;
	uint32_t queue; /* the most that may wait in the fleet; 0 if none of these calls is willing to */
	uint32_t listed;
	struct lease_waiter waiters[LEASE_WAITERS_MAX]; /* the first `listed` of the queue */
};

struct lease_answer {
	uint32_t granted;
	uint32_t held_elsewhere, waiting_elsewhere;
	int64_t stamp_us;
	bool yields;      /* a permit is free but kept for a waiter elsewhere, who may be gone */
	bool same_epoch;  /* the store has lost no permits since the holder last heard from it */
	bool must_notify; /* other holders wait for a permit that this report frees */
};

/* Makes the gate a leased one. Call it before the gate is first used; it may be repeated. The lease renewer holds one
 * of the gate's references. `wake` tells it that a report is due sooner, and runs on any thread with the gate
 * locked. */
void ps_lease_begin(struct penstock_gate *gate, int64_t length_ns, void (*wake)(void *context), void *context);

/* Returns: how long until a report is due, 0 if one is, or INT64_MAX if there is nothing left to report. */
int64_t ps_lease_due_in(struct penstock_gate *gate);

/* Returns: whether a report was due. If so, ps_lease_answer() or ps_lease_fail() must follow. */
bool ps_lease_report(struct penstock_gate *gate, struct lease_report *report);
void ps_lease_answer(struct penstock_gate *gate, const struct lease_report *report, const struct lease_answer *answer);

/* Another process has released a permit of this key, or left its queue. */
void ps_lease_note_release(struct penstock_gate *gate, struct key key);

#define LEASE_REFUSE_ALL UINT32_MAX
#define LEASE_ALLOW_ALL 0

/* The store gave no answer, so the key falls back on 1/`nodes` of its limit. `nodes` may also be LEASE_REFUSE_ALL or
 * LEASE_ALLOW_ALL. Waiters that get no permit this way stay in the queue until their deadlines.
 * may_have_run: the store may have recorded the report. */
void ps_lease_fail(struct penstock_gate *gate, const struct lease_report *report, uint32_t nodes, bool may_have_run);

/* A key that is the same in every process, and as hard to collide with as a secret hash. */
struct key ps_lease_key(const void *bytes, size_t length);
