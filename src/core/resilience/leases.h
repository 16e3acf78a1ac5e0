/* A gate whose permits are shared with other processes. Every call then waits in its lane until a keeper has asked the
 * store. The keeper tells the store a lane's whole state each time, so a lost or repeated message does no harm, and the
 * store always counts at least as many permits as the lane holds. One report of a lane is under way at a time.
 *
 * A lane with waiters reports again when it hears that a permit was let go elsewhere, and otherwise seldom: the more
 * lanes wait, the more seldom. */
#pragma once

#include "core/resilience/gate.h"

#define LEASE_WAITERS_MAX 64

struct lease_waiter {
	uint32_t open;    /* it may go while the fleet holds fewer permits than this */
	uint32_t reserve; /* waiters go in order of this, and then of their stamps */
	int64_t stamp_us; /* when the store first heard of it; 0 for a new one */
};

struct lease_report {
	struct penstock_lane *lane;
	struct key key;
	int64_t made_ns;
	uint32_t held, waiting;
	uint32_t queue; /* the most that may wait in the fleet; 0 if none of these will */
	uint32_t listed;
	struct lease_waiter waiters[LEASE_WAITERS_MAX]; /* the first ones */
};

struct lease_answer {
	uint32_t granted;
	uint32_t held_elsewhere, waiting_elsewhere;
	int64_t stamp_us;
	bool yields; /* a permit is free, but for a waiter elsewhere, who may be gone */
};

/* Before the gate is first used; it may be repeated. The keeper holds one of the gate's references. `wake` says that a
 * report is due sooner; it runs on any thread, with the gate locked. */
void ps_lease_begin(struct penstock_gate *gate, int64_t length_ns, void (*wake)(void *context), void *context);

/* Returns: how long until a report is due, 0 if one is, or INT64_MAX if the store has nothing more to hear. */
int64_t ps_lease_due_in(struct penstock_gate *gate);

/* Returns: whether a report was due. If so, one of the next two calls must follow. */
bool ps_lease_report(struct penstock_gate *gate, struct lease_report *report);
void ps_lease_answer(struct penstock_gate *gate, const struct lease_report *report, const struct lease_answer *answer);

/* Another holder has let a permit of this key go, or left its queue. */
void ps_lease_note_release(struct penstock_gate *gate, struct key key);

#define LEASE_REFUSE_ALL UINT32_MAX
#define LEASE_ALLOW_ALL 0

/* The store gave no answer, so the lane makes do with one part in `nodes` of its limit, or with one of the above.
 * Waiters that get no permit so stay in the queue for as long as they may.
 * may_have_run: the store may have recorded the report. */
void ps_lease_fail(struct penstock_gate *gate, const struct lease_report *report, uint32_t nodes, bool may_have_run);

/* A key that is the same in every process, and as hard to collide with as a secret hash. */
struct key ps_lease_key(const void *bytes, size_t length);
