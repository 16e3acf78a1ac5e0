/* Waiting rooms: rules with `on_refuse: {waiting_room: ...}`.
 *
 * Set `queues` in the request. If the answer has a `place`, give its ticket to the visitor. The visitor should repeat
 * the request after the answer's retry_after_ns, and send the ticket with it, either as the attribute PENSTOCK_TICKET
 * or in `header.cookie`. When the visitor's turn has come, the answer is PENSTOCK_ALLOW.
 *
 * If the answer has a `visit`, give the visitor its pass or ticket in the same way. A pass comes back as the attribute
 * PENSTOCK_PASS or in `header.cookie`. */
#ifndef PENSTOCK_ROOM_H
#define PENSTOCK_ROOM_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_TICKET "header.penstock-ticket"
#define PENSTOCK_PASS "header.penstock-pass" /* several passes may be joined by commas or dots */
#define PENSTOCK_TICKET_SIZE 41
#define PENSTOCK_PASS_SIZE 65
#define PENSTOCK_VISITOR_ID_SIZE 17
#define PENSTOCK_COOKIE_NAME_SIZE 18

/* Why the visitor is not in. With the last three the verdict is PENSTOCK_NEVER, there is no ticket, and the answer has
 * the place even if the request did not set `queues`. */
enum penstock_place_state {
	PENSTOCK_PLACE_WAITING,
	PENSTOCK_PLACE_EARLY,      /* before `opens_at` */
	PENSTOCK_PLACE_FULL,       /* no ticket can be given just now */
	PENSTOCK_PLACE_PAUSED,     /* the line keeps its order. wait_ns is counted from when it moves again */
	PENSTOCK_PLACE_TURN,       /* for a request that `polls`: send the real one now */
	PENSTOCK_PLACE_OTHER_RULE, /* its turn has come, but the answer's rule refuses it for now */
	PENSTOCK_PLACE_FAILED,     /* it was admitted and failed, and keeps its place: see penstock_answer.place */
	PENSTOCK_PLACE_CLOSED,     /* by an operator, or by `closes_at` */
	PENSTOCK_PLACE_SOLD_OUT,   /* the total that `closes_with` names is gone */
	PENSTOCK_PLACE_NEEDS_PASS, /* the room `protects` this request */
};

struct penstock_place {
	/* Letters and digits. It is empty if the room cannot issue a ticket just now. The visitor should then keep any
	 * ticket that it already has. */
	char ticket[PENSTOCK_TICKET_SIZE];
	char cookie_name[PENSTOCK_COOKIE_NAME_SIZE]; /* the cookie that holds the ticket for this rule and key */
	int64_t expires_in_ns;                       /* time until the ticket expires. Each answer renews it */

	/* The position in line; 1 is next. It is 0 if there is no ticket, and also before the room opens, because the
	 * order of early visitors has not been drawn yet. */
	uint64_t number;
	int64_t wait_ns;     /* the estimated wait. Before the room opens, the time until it opens */
	int64_t opens_in_ns; /* 0 once the room is open */

	enum penstock_place_state state;
	bool is_new;                      /* the request brought no valid ticket */
	const struct penstock_rule *rule; /* whose room this is */
	const char *message;              /* an operator's plain text, or NULL */
	const char *door;                 /* the address at which visitors join the line, or NULL if it is not known */
};

/* A visitor who is in. In a room with `pass`, it holds a pass or was just given one. In any other room it was just
 * given a ticket, with which it goes to the front if it comes again. */
struct penstock_visit {
	const struct penstock_visit *next; /* in another rule's room, or NULL */
	const struct penstock_rule *rule;
	char id[PENSTOCK_VISITOR_ID_SIZE]; /* the value of visitor.RULE; empty without `pass` */

	/* What to give the visitor. All are empty unless this answer gives it something new. */
	char pass[PENSTOCK_PASS_SIZE];
	char ticket[PENSTOCK_TICKET_SIZE];
	const char *cookie_name, *cookie; /* the cookie of a pass also holds the visitor's passes for other keys */
	int64_t cookie_lasts_ns;
};

/* End the passes that an admitted job holds or was given, which frees their places. The answer's visits then have
 * nothing to give. It never blocks, and the job does not end. */
void penstock_end_passes(struct penstock_job *job);

/* Returns: how many visitors are waiting in the rule's room, over all its keys, or 0 if the rule has no room. For a
 *          shared room, this is the number that this process learned from its latest request for that rule.
 * Threads: any thread may call this and the next. */
size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule);

/* Returns: how many of the room's passes are alive, over all its keys and the whole fleet. */
size_t penstock_room_passes(struct penstock_engine *engine, const struct penstock_rule *rule);

#ifdef __cplusplus
}
#endif

#endif
