/* The stages in which a request waits for a bucket that has a queue. While it has a place there, that rule's charge is
 * set aside: it was made when the place was taken. All the other rules are charged only when the request goes ahead. */
#pragma once

#include "rules/decision/stages.h"
#include "rules/queue/queue.h"

enum wait_state {
	WAIT_NONE,   /* it has no place, and its charge is among the others */
	WAIT_ASIDE,  /* it is about to take one */
	WAIT_QUEUED, /* as far as this thread has seen */
	WAIT_HAS_TURN,
	WAIT_GOING, /* it has used its turn, and the other rules are being charged */
	WAIT_OVER,
};

/* One rule's queue, for one request. */
struct wait {
	struct wait *next;
	struct evaluation *eval;
	struct rule_part *part;
	struct queues *queues;
	struct waiter waiter;
	enum wait_state state;
	enum queue_status status; /* at the latest look */
	struct queue_slot slot;   /* the one that it used */
	int64_t since_ns, waited_ns, deadline_ns;

	bool has_joined;
	unsigned turns;                /* that have come to it */
	struct pending_cost *pendings; /* while it is first queued */
	size_t pending_count;
};

static inline bool part_has_place(const struct rule_part *part)
{
	return part->wait && part->wait->state != WAIT_NONE;
}

/* Takes NULL. */
static inline bool wait_can_be_refunded(const struct wait *wait)
{
	return !wait || wait->state == WAIT_NONE || wait->slot.can_be_refunded;
}

/* For a part with a charge, under a limit that can delay. If memory is short, the receipt's arena says so. */
void ps_wait_plan(struct evaluation *eval, struct rule_part *part);

/* Returns: whether it must join a queue whatever the buckets say, or is in one. */
bool ps_waits_precheck(struct evaluation *eval);
bool ps_waits_are_queued(const struct evaluation *eval);

/* Once the local rules have been looked at: whether the shared ones must be too, before any queue is joined. */
bool ps_waits_need_store(const struct evaluation *eval);

enum stage ps_stage_reserve(struct evaluation *eval);
enum stage ps_stage_reserve_reply(struct evaluation *eval);
enum stage ps_stage_queue(struct evaluation *eval);

/* The request must wait for `obstacle` until about then. Turns that would lapse meanwhile go to the next in their
 * queues, if those may have no such obstacle. */
void ps_waits_give_way(struct evaluation *eval, const struct rule_part *obstacle, int64_t until_ns);

/* Use the turns that it has, all or none. Returns: false if it must wait again. */
bool ps_waits_use_turns(struct evaluation *eval);

/* After the charges: a rule whose charge came with a wait, or NULL. */
struct wait *ps_waits_find_delayed(const struct evaluation *eval);

/* Make that charge a place in its queue, for STAGE_RESERVE_REPLY. */
void ps_wait_begin(struct evaluation *eval, struct wait *wait);

/* Once all the rules have spoken, and before the answer is gathered. */
void ps_waits_conclude(struct evaluation *eval, struct moment now);

/* Leave every queue. */
void ps_waits_release(struct evaluation *eval, struct moment now);

/* Pass on the places that the same request needs under the new rules too. */
void ps_waits_transfer(struct evaluation *old, struct evaluation *eval);
