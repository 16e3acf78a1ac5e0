/* The stages in which a request waits in a bucket's queue. The bucket is charged when the request takes its place, and
 * that charge is then set aside. All the other rules are charged only when the request goes ahead.
 * Private to src/rules. */
#pragma once

#include "rules/decision/stages.h"
#include "rules/queue/queue.h"

enum wait_state {
	WAIT_NONE,   /* it has no place, and its charge is among the others */
	WAIT_ASIDE,  /* it is about to take a place */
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
	enum queue_status status; /* at the latest precheck */
	struct queue_slot slot;   /* the slot that it departed with */
	int64_t since_ns, waited_ns, deadline_ns;

	bool has_joined;
	unsigned turns;                /* how many it has been given */
	struct pending_cost *pendings; /* its costs under other rules, while it is queued for the first time */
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

/* Plan a part that has a charge, under a limit that can delay. If memory is short, eval->arena says so. */
void ps_wait_plan(struct evaluation *eval, struct rule_part *part);

/* Returns: whether it must join a queue whatever the buckets say, or is in one. */
bool ps_waits_precheck(struct evaluation *eval);

/* Returns: the wait in whose queue it is, or NULL. */
struct wait *ps_waits_find_queued(const struct evaluation *eval);

/* After the local rules' precheck: whether the shared rules need one too, before any queue is joined. */
bool ps_waits_need_store(const struct evaluation *eval);

enum stage ps_stage_reserve(struct evaluation *eval);
enum stage ps_stage_reserve_reply(struct evaluation *eval);
enum stage ps_stage_queue(struct evaluation *eval);

/* The request has to wait for `obstacle` until about until_ns. Give up each turn that would expire meanwhile, if the
 * next waiter in that queue may not face the same obstacle. */
void ps_waits_give_way(struct evaluation *eval, const struct rule_part *obstacle, int64_t until_ns);

/* Use the turns that it has, all or none. Returns: false if it must wait again. */
bool ps_waits_use_turns(struct evaluation *eval);

/* After the charges: a rule whose charge came with a wait, or NULL. */
struct wait *ps_waits_find_delayed(const struct evaluation *eval);

/* Set the part's charge aside as a reservation, which STAGE_RESERVE_REPLY then takes into the queue. */
void ps_wait_begin(struct evaluation *eval, struct wait *wait);

/* Complete the departures of an admitted request, or leave the queues. Call it before the answer is gathered. */
void ps_waits_conclude(struct evaluation *eval, struct moment now);

/* Leave every queue. */
void ps_waits_release(struct evaluation *eval, struct moment now);

/* After a reload, move the places that the request still needs from its old evaluation to the new one. */
void ps_waits_transfer(struct evaluation *old, struct evaluation *eval);
