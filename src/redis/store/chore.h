/* A call that a node makes again and again, one at a time. One that is overdue may never end, on a connection that has
 * gone silent, so the next takes its place as soon as it can be sent. */
#ifndef PENSTOCK_REDIS_CHORE_H
#define PENSTOCK_REDIS_CHORE_H

#include "redis/client/client.h"

struct chore {
	const struct redis_script *script;
	size_t key_count, argument_count;
	uint16_t slot;
	/* `reply` is NULL if the call failed. */
	void (*ended)(struct chore *chore, const redisReply *reply, bool is_late);

	struct chore_call *out;
};

/* Whether a call is out and not overdue. */
bool ps_chore_is_awaited(const struct chore *chore);

/* Takes over `strings`. Returns: false, with no call of `ended`, if it cannot be sent. */
bool ps_chore_run(struct chore *chore, struct redis_client *client, struct bytes *strings);

#endif
