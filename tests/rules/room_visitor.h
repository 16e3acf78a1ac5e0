/* Somebody who keeps the ticket and the pass that a waiting room gives. */
#ifndef PENSTOCK_TESTS_RULES_ROOM_VISITOR_H
#define PENSTOCK_TESTS_RULES_ROOM_VISITOR_H

#include "penstock/protection.h"
#include "penstock/room.h"

struct room_client {
	const char *name, *value; /* an attribute of its requests, if set */
	struct penstock_place place;
	struct penstock_answer answer;
	char pass[PENSTOCK_PASS_SIZE];
	bool polls, returns_by_hand;
};

static inline struct penstock_request room_request_of(const struct room_client *client,
                                                      struct penstock_attribute attributes[3])
{
	attributes[0] =
	        (struct penstock_attribute){ penstock_text(PENSTOCK_TICKET), penstock_text(client->place.ticket) };
	attributes[1] = (struct penstock_attribute){ penstock_text(PENSTOCK_PASS), penstock_text(client->pass) };
	if (client->name)
		attributes[2] =
		        (struct penstock_attribute){ penstock_text(client->name), penstock_text(client->value) };
	return (struct penstock_request){ attributes, client->name ? 3 : 2, .queues = true, .polls = client->polls,
		                          .returns_by_hand = client->returns_by_hand };
}

/* Returns: whether it is let in. It keeps a spent ticket. */
static inline bool take_answer(struct room_client *client, struct penstock_answer answer)
{
	client->answer = answer;
	if (answer.place && answer.place->ticket[0])
		client->place = *answer.place;
	if (answer.visit && answer.visit->ticket[0])
		memcpy(client->place.ticket, answer.visit->ticket, PENSTOCK_TICKET_SIZE);
	if (answer.visit && answer.visit->pass[0])
		memcpy(client->pass, answer.visit->pass, PENSTOCK_PASS_SIZE);
	return answer.verdict == PENSTOCK_ALLOW;
}

static inline bool try_entry_at(struct penstock_caller *caller, struct room_client *client)
{
	const struct penstock_request request =
	        room_request_of(client, (struct penstock_attribute[3]){ { .name = { NULL, 0 } } });
	return take_answer(client, penstock_decide(caller, &request));
}

/* The same, with the upstream's answer. A status of 0 stands for a success that ends the pass. */
static inline bool try_upstream_at(struct penstock_caller *caller, struct room_client *client, unsigned status)
{
	struct penstock_job job = { .request = room_request_of(
		                            client, (struct penstock_attribute[3]){ { .name = { NULL, 0 } } }) };
	penstock_submit(caller, &(struct penstock_job *){ &job }, 1);
	penstock_wait(&job);
	if (job.answer.holds && status)
		penstock_report_outcome(&job, &(struct penstock_report){ .status = status });
	else if (job.answer.holds)
		penstock_end_passes(&job);
	const bool is_admitted = take_answer(client, job.answer);
	penstock_finish(&job);
	return is_admitted;
}

#endif
