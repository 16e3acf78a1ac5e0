/* Waiting rooms: rules with `on_refuse: {waiting_room: ...}`.
 *
 * Set `queues` in the request. If the answer has a `place`, give its ticket to the visitor. The visitor should repeat
 * the request after the answer's retry_after_ns, and send the ticket with it, either as the attribute PENSTOCK_TICKET
 * or in `header.cookie`. When the visitor's turn has come, the answer is PENSTOCK_ALLOW and the ticket is used up. */
#ifndef PENSTOCK_ROOM_H
#define PENSTOCK_ROOM_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PENSTOCK_TICKET "header.penstock-ticket"
#define PENSTOCK_TICKET_SIZE 41
#define PENSTOCK_COOKIE_NAME_SIZE 18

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
};

/* Returns: how many visitors are waiting in the rule's room, over all its keys, or 0 if the rule has no room. For a
 *          shared room, this is the number that this process learned from its latest request for that rule.
 * Threads: any thread may call it. */
size_t penstock_room_waiting(struct penstock_engine *engine, const struct penstock_rule *rule);

#ifdef __cplusplus
}
#endif

#endif
