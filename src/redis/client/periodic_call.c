#include "redis/client/periodic_call.h"

#include "util/macros.h"

bool ps_chore_is_awaited(const struct chore *chore)
{
	return chore->out && !chore->out->call.late;
}

/* After a failover, each server may have a silent connection. */
static void give_up_if_all_are_stranded(struct chore *chore)
{
	for (const struct chore_call *each = chore->calls; each < chore->calls + CHORE_CALLS; each++)
		if (!each->chore || !ps_client_is_stranded(&each->call))
			return;
	ps_client_give_up(&chore->calls[chore->out == chore->calls].call);
}

struct buffer *ps_chore_prepare(struct chore *chore)
{
	give_up_if_all_are_stranded(chore);
	for (struct chore_call *next = chore->calls; next < chore->calls + CHORE_CALLS; next++) {
		if (!next->chore) {
			buffer_rewind(&next->call.strings);
			return &next->call.strings;
		}
	}
	return NULL;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct chore_call *sent = CONTAINER_OF(call, struct chore_call, call);
	struct chore *chore = sent->chore;
	(void)outcome;
	sent->chore = NULL;
	if (chore->out == sent) {
		chore->out = NULL;
		chore->ended(chore, reply, call->late);
	}
}

bool ps_chore_run(struct chore *chore, struct redis_client *client, struct buffer *strings)
{
	struct chore_call *next = CONTAINER_OF(strings, struct chore_call, call.strings);
	next->call = (struct redis_call){ .script = chore->script,
		                          .strings = *strings,
		                          .key_count = chore->key_count,
		                          .argument_count = chore->argument_count,
		                          .slot = chore->slot,
		                          .done = on_done };
	if (!ps_client_run(client, &next->call))
		return false;
	next->chore = chore;
	chore->out = next;
	return true;
}

void ps_chore_destroy(struct chore *chore)
{
	for (size_t i = 0; i < CHORE_CALLS; i++)
		ps_buffer_free(&chore->calls[i].call.strings);
}
