#include "redis/store/ttl_store.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"

extern const char ps_redis_notes_lua[];

struct ttl_call {
	struct redis_call call;
	struct penstock_store *store;
	struct ttl_command order;
	char value[];
};

static struct redis_script script;

static void prepare_script(void)
{
	ps_redis_script_init(&script, ps_redis_notes_lua);
}

void ps_ttl_store_abandon(struct ttl_call *note)
{
	if (note)
		note->order.done = NULL;
}

static void tell(struct ttl_call *note, const struct penstock_text *reply)
{
	const struct ttl_command order = note->order;
	ps_ttl_store_abandon(note);
	if (order.done)
		order.done(order.context, reply);
}

static void on_overdue(struct redis_call *call)
{
	tell(CONTAINER_OF(call, struct ttl_call, call), NULL);
}

static void free_note(struct ttl_call *note)
{
	ps_buffer_free(&note->call.strings);
	free(note);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct ttl_call *note = CONTAINER_OF(call, struct ttl_call, call);
	const bool is_answered = reply && reply->type == REDIS_REPLY_STRING;
	const bool is_heard = is_answered && note->order.done;
	tell(note, is_answered ? &(struct penstock_text){ reply->str, reply->len } : NULL);
	if (note->order.action == TTL_CLAIM && !is_heard && outcome != REDIS_NOT_RUN) {
		note->order.action = TTL_DROP;
		ps_ttl_store_send(note->store, &note->order);
	}
	free_note(note);
}

static void write_call(struct redis_call *call, const char *prefix, const struct ttl_command *order)
{
	static const char *const actions[] = { "claim", "put", "drop", "post", "collect" };
	char digits[2 * TTL_NAME_BYTES + 1], key[PREFIX_MAX + sizeof("note:") + sizeof(digits)];
	sodium_bin2hex(digits, sizeof(digits), order->name, TTL_NAME_BYTES);
	const size_t length = (size_t)snprintf(key, sizeof(key), "%snote:%s", prefix, digits);
	*call = (struct redis_call){ .script = &script,
		                     .key_count = 1,
		                     .argument_count = 3,
		                     .slot = ps_redis_slot(key, length),
		                     .overdue = on_overdue,
		                     .done = on_done };
	ps_resp_string(&call->strings, key, length);
	ps_resp_text(&call->strings, actions[order->action]);
	ps_resp_string(&call->strings, order->value.bytes, order->value.length);
	ps_resp_number(&call->strings, (uint64_t)(order->lifetime_ns / PENSTOCK_MILLISECOND) + 1);
}

struct ttl_call *ps_ttl_store_send(struct penstock_store *store, const struct ttl_command *order)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, prepare_script);
	struct ttl_call *note = store_of(store)->closing ? NULL : malloc(sizeof(*note) + order->value.length);
	if (!note)
		return NULL;
	note->store = store;
	note->order = *order;
	note->order.value.bytes = note->value;
	if (order->value.length)
		memcpy(note->value, order->value.bytes, order->value.length);
	write_call(&note->call, store_of(store)->node->section.keys.prefix, &note->order);
	if (ps_client_run(store_of(store)->client, &note->call))
		return note;
	free_note(note);
	return NULL;
}
