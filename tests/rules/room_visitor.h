/* Somebody who keeps the ticket that a waiting room gives. */
#ifndef PENSTOCK_TESTS_RULES_ROOM_VISITOR_H
#define PENSTOCK_TESTS_RULES_ROOM_VISITOR_H

#include "penstock/room.h"

struct room_client {
	const char *name, *value; /* an attribute of its requests, if set */
	struct penstock_place place;
	struct penstock_answer answer;
};

/* Returns: whether it is let in. It keeps a spent ticket. */
static inline bool try_entry_at(struct penstock_caller *caller, struct room_client *client)
{
	struct penstock_attribute attributes[2] = { { penstock_text(PENSTOCK_TICKET),
		                                      penstock_text(client->place.ticket) } };
	if (client->name)
		attributes[1] =
		        (struct penstock_attribute){ penstock_text(client->name), penstock_text(client->value) };
	const struct penstock_request request = { attributes, client->name ? 2 : 1, .queues = true };
	client->answer = penstock_decide(caller, &request);
	if (client->answer.place && client->answer.place->ticket[0])
		client->place = *client->answer.place;
	return client->answer.verdict == PENSTOCK_ALLOW;
}

#endif
