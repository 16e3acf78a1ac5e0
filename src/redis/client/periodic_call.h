/* A call that a node makes again and again, one at a time. One that is overdue may never end, on a connection that has
 * gone silent, so the next takes its place as soon as it can be sent. */
#pragma once

#include "redis/client/client.h"

#define CHORE_CALLS 2 /* one on a silent connection, and one on the new */

struct chore_call {
	struct redis_call call;
	struct chore *chore; /* NULL unless it is out */
};

struct chore {
	const struct redis_script *script;
	size_t key_count, argument_count;
	uint16_t slot;
	/* `reply` is NULL if the call failed. */
	void (*ended)(struct chore *chore, const redisReply *reply, bool is_late);

	struct chore_call calls[CHORE_CALLS];
	struct chore_call *out; /* the latest, until it ends */
};

/* Whether a call is out and not overdue. */
bool ps_chore_is_awaited(const struct chore *chore);

/* Returns: the next call's strings, to be filled; NULL if no call is free. */
struct buffer *ps_chore_prepare(struct chore *chore);

/* Returns: false, with no call of `ended`, if the prepared call cannot be sent. */
bool ps_chore_run(struct chore *chore, struct redis_client *client, struct buffer *strings);

void ps_chore_destroy(struct chore *chore);
