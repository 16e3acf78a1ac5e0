#include "redis/store/room_call.h"

#include <stdlib.h>

#include "redis/format/slot.h"

#define ROOM_KEY_SIZE (PREFIX_MAX + 128)

extern const char ps_redis_room_lua[];

static struct redis_script script;

struct trip {
	struct redis_call call;
	struct penstock_store_call *waiting; /* NULL once it has been answered or dropped */
};

static void prepare_script(void)
{
	ps_redis_script_init(&script, ps_redis_room_lua);
}

static void free_trip(struct trip *trip)
{
	ps_buffer_free(&trip->call.strings);
	free(trip);
}

static void answer(struct trip *trip, const redisReply *reply)
{
	struct penstock_store_call *call = trip->waiting;
	if (!call)
		return;
	trip->waiting = NULL;
	struct penstock_store_errand *errand = call->errand;
	if (reply && reply->type == REDIS_REPLY_STRING && (errand->reply = malloc(reply->len)))
		memcpy(errand->reply, reply->str, errand->reply_length = reply->len);
	call->done(call);
}

static void on_overdue(struct redis_call *call)
{
	answer(CONTAINER_OF(call, struct trip, call), NULL);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct trip *trip = CONTAINER_OF(call, struct trip, call);
	answer(trip, outcome == REDIS_ANSWERED ? reply : NULL);
	free_trip(trip);
}

static void add_key(struct redis_call *call, const char *prefix, const char *rule_name, const char *part)
{
	char name[ROOM_KEY_SIZE];
	const char *end = stpcpy(stpcpy(stpcpy(stpcpy(name, prefix), "{room:"), rule_name), part);
	ps_resp_text(&call->strings, name);
	if (!call->key_count++)
		call->slot = ps_redis_slot(name, (size_t)(end - name));
}

bool ps_store_run_errand(struct redis_store *store, struct penstock_store_call *call)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, prepare_script);
	struct trip *trip = malloc(sizeof *trip);
	if (!trip)
		return true;
	*trip = (struct trip){ { .script = &script, .argument_count = 1, .overdue = on_overdue, .done = on_done },
		               call };
	const struct penstock_store_errand *errand = call->errand;
	add_key(&trip->call, store->node->section.keys.prefix, errand->rule->name, "}era");
	add_key(&trip->call, store->node->section.keys.prefix, errand->rule->name, "}notes");
	ps_resp_string(&trip->call.strings, errand->message.bytes, errand->message.length);
	if (!ps_client_run(store->client, &trip->call)) {
		free_trip(trip);
		return true;
	}
	call->pending = trip;
	ps_store_schedule(store);
	return false;
}

void ps_store_drop_errand(struct penstock_store_call *call)
{
	((struct trip *)call->pending)->waiting = NULL;
}
