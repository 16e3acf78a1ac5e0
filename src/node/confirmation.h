/* Waits until every node of the fleet has an operator's change in force, so that the answer to the operator is true.
 * Each node says in the registry of nodes which changes it has (override_sync.h). */
#pragma once

#include "node/overrides/override.h"

struct node;

/* Start zeroed. It must stay in place until `done` is called or it is cancelled. */
struct confirmation {
	void (*done)(struct confirmation *confirmation);
	/* An override's id, or for standing overrides their rule's name. */
	char subject[RULE_NAME_SIZE];
	bool is_standing;

	struct node *node;
	struct link link;
	uint64_t deadline_ms;
	uint64_t queued;   /* as in struct standing */
	bool is_in_redis;  /* the two below are set along with it */
	uint64_t position; /* in the log of standing overrides */
	uint64_t listings; /* of the nodes, so far */
};

/* For the change that was just made. `done` is called, perhaps before this returns, once it is saved and either the
 * fleet has it or Redis is found to be down. That is waited for only a few seconds. */
void ps_confirmation_start(struct confirmation *confirmation, struct node *node);
/* At any time. */
void ps_confirmation_cancel(struct confirmation *confirmation);

/* For `done`. Writes into an open object: `done`, a `warning` if that is false, and each of the `nodes` with whether
 * it has the change. */
void ps_confirmation_write(const struct confirmation *confirmation, struct json_writer *json);
