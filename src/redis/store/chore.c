#include "redis/store/chore.h"

#include <stdlib.h>

#include "core/owner.h"

struct chore_call {
	struct redis_call call;
	struct chore *chore;
};

bool ps_chore_is_awaited(const struct chore *chore)
{
	return chore->out && !chore->out->call.late;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct chore_call *sent = OWNER_OF(call, struct chore_call, call);
	(void)outcome;
	if (sent->chore->out == sent) {
		sent->chore->out = NULL;
		sent->chore->ended(sent->chore, reply, call->late);
	}
	ps_bytes_free(&call->strings);
	free(sent);
}

bool ps_chore_run(struct chore *chore, struct redis_client *client, struct bytes *strings)
{
	struct chore_call *sent = malloc(sizeof *sent);
	if (sent)
		*sent = (struct chore_call){ .call = { .script = chore->script,
			                               .strings = *strings,
			                               .key_count = chore->key_count,
			                               .argument_count = chore->argument_count,
			                               .slot = chore->slot,
			                               .done = on_done },
			                     .chore = chore };
	if (!sent || !ps_client_run(client, &sent->call)) {
		ps_bytes_free(strings);
		free(sent);
		return false;
	}
	chore->out = sent;
	return true;
}
