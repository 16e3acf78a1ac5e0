/* Passes a waiting room's message to lua/room.lua or lua/passes.lua, and brings back the reply. A message is never sent
 * twice. */
#include <stdlib.h>

#include "redis/store/store.h"
#include "rules/room/pass_call.h"

struct redis_room_call {
	struct redis_call call;
	struct penstock_store_call *waiting; /* NULL once it has been answered or cancelled */
};

static void complete(struct redis_call *sent, const redisReply *reply)
{
	struct redis_room_call *pending = CONTAINER_OF(sent, struct redis_room_call, call);
	struct penstock_store_call *call = pending->waiting;
	if (!call)
		return;
	pending->waiting = NULL;
	struct penstock_store_errand *room = call->errand;
	if (reply && reply->type == REDIS_REPLY_STRING && (room->reply = malloc(reply->len)))
		memcpy(room->reply, reply->str, room->reply_length = reply->len);
	call->done(call);
}

static void on_overdue(struct redis_call *call)
{
	complete(call, NULL);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	complete(call, outcome == REDIS_ANSWERED ? reply : NULL);
}

bool ps_room_call_submit(struct redis_store *store, struct penstock_store_call *call)
{
	const struct penstock_store_errand *room = call->errand;
	const enum script_id script = room->message.bytes[0] == PASS_CALL_GRANT ? SCRIPT_PASSES : SCRIPT_ROOM;
	struct redis_room_call *pending = ps_redis_call_new(sizeof *pending, script, on_overdue, on_done);
	if (!pending)
		return true;
	pending->waiting = call;
	ps_room_keys_add(&store->redis->fleet, room->rule->name, &pending->call);
	ps_resp_string(call_argument(&pending->call), room->message.bytes, room->message.length);
	if (!ps_client_run(store->client, &pending->call))
		return true;
	call->pending = pending;
	ps_store_schedule(store);
	return false;
}

void ps_room_call_cancel(struct penstock_store_call *call)
{
	((struct redis_room_call *)call->pending)->waiting = NULL;
}
