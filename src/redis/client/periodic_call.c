#include "redis/client/periodic_call.h"

#include "redis/client/servers.h"

static bool is_on_retired_connection(const struct periodic_attempt *attempt)
{
	const struct redis_call *call = &attempt->call;
	return attempt->periodic && call->late && call->connection_number != call->channel->connection_number;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct periodic_attempt *attempt = CONTAINER_OF(call, struct periodic_attempt, call);
	struct periodic_call *periodic = attempt->periodic;
	(void)outcome;
	attempt->periodic = NULL;
	if (periodic->out == attempt) {
		periodic->out = NULL;
		periodic->ended(periodic, reply, call->late);
	}
}

struct redis_call *ps_periodic_prepare(struct periodic_call *periodic, enum script_id script)
{
	/* After a failover, the old and the new server may each hold an attempt on a silent connection. Closing the
	 * older of those connections frees its attempt. */
	if (is_on_retired_connection(&periodic->attempts[0]) && is_on_retired_connection(&periodic->attempts[1]))
		ps_channel_close_retired(periodic->attempts[periodic->out == periodic->attempts].call.channel);
	for (size_t i = 0; i < PERIODIC_ATTEMPTS; i++) {
		if (!periodic->attempts[i].periodic) {
			ps_redis_call_init(&periodic->attempts[i].call, script, NULL, on_done);
			return &periodic->attempts[i].call;
		}
	}
	return NULL;
}

bool ps_periodic_run(struct periodic_call *periodic, struct redis_client *client, struct redis_call *call,
                     periodic_callback *ended)
{
	if (!ps_client_run(client, call))
		return false;
	periodic->ended = ended;
	periodic->out = CONTAINER_OF(call, struct periodic_attempt, call);
	periodic->out->periodic = periodic;
	return true;
}

void ps_periodic_destroy(struct periodic_call *periodic)
{
	for (size_t i = 0; i < PERIODIC_ATTEMPTS; i++)
		ps_buffer_free(&periodic->attempts[i].call.strings);
}
