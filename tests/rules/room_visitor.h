/* Somebody who keeps the ticket that a waiting room gives. */
#ifndef PENSTOCK_TESTS_RULES_ROOM_GUEST_H
#define PENSTOCK_TESTS_RULES_ROOM_GUEST_H

#include "penstock/room.h"

struct guest {
	const char *name, *value; /* an attribute of its requests, if set */
	struct penstock_place place;
	struct penstock_answer answer;
};

/* Returns: whether it is let in. It keeps a spent ticket. */
static inline bool knock_at(struct penstock_caller *caller, struct guest *guest)
{
	struct penstock_attribute attributes[2] = { { penstock_text(PENSTOCK_TICKET),
		                                      penstock_text(guest->place.ticket) } };
	if (guest->name)
		attributes[1] = (struct penstock_attribute){ penstock_text(guest->name), penstock_text(guest->value) };
	const struct penstock_request request = { attributes, guest->name ? 2 : 1, .queues = true };
	guest->answer = penstock_decide(caller, &request);
	if (guest->answer.place && guest->answer.place->ticket[0])
		guest->place = *guest->answer.place;
	return guest->answer.verdict == PENSTOCK_ALLOW;
}

#endif
