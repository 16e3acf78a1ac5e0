#include "redis/store/ttl_store.h"

#include <sodium.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"

#define KEY_INFIX "note:"

struct ttl_call {
	struct redis_call call;
	struct penstock_store *store;
	struct ttl_command command;
	char value[];
};

void ps_ttl_store_abandon(struct ttl_call *pending)
{
	if (pending)
		pending->command.done = NULL;
}

static void complete(struct ttl_call *pending, const struct penstock_text *reply)
{
	const struct ttl_command command = pending->command;
	ps_ttl_store_abandon(pending);
	if (command.done)
		command.done(command.context, reply);
}

/* What is collected is gone from Redis, so even a late reply is passed on. */
static void on_overdue(struct redis_call *call)
{
	struct ttl_call *pending = CONTAINER_OF(call, struct ttl_call, call);
	if (pending->command.action != TTL_COLLECT)
		complete(pending, NULL);
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct ttl_call *pending = CONTAINER_OF(call, struct ttl_call, call);
	const bool is_answered = reply && reply->type == REDIS_REPLY_STRING;
	const bool reaches_sender = is_answered && pending->command.done;
	complete(pending, is_answered ? &(struct penstock_text){ reply->str, reply->len } : NULL);
	if (pending->command.action == TTL_CLAIM && !reaches_sender && outcome != REDIS_NOT_RUN) {
		pending->command.action = TTL_DROP;
		pending->command.expected = pending->command.value;
		ps_ttl_store_send(pending->store, &pending->command);
	}
}

/* It goes by the shard whose slot is nearest to the key's, and so almost always on the same primary. */
static bool is_being_restored(struct fleet *fleet, const char *key, size_t length)
{
	return !fence_is_open(fleet, ps_redis_slot(key, length) / (REDIS_SLOTS / SHARDS));
}

struct ttl_call *ps_ttl_store_send(struct penstock_store *store, const struct ttl_command *command)
{
	static const char *const actions[] = { "get", "claim", "renew", "put", "drop", "append", "collect" };
	const struct redis_store *on_loop = store_of(store);
	struct fleet *fleet = &on_loop->redis->fleet;
	char digits[2 * TTL_NAME_BYTES + 1], key[PREFIX_MAX + sizeof(KEY_INFIX) + sizeof(digits)];
	sodium_bin2hex(digits, sizeof(digits), command->name, TTL_NAME_BYTES);
	const size_t key_length = (size_t)snprintf(key, sizeof(key), "%s" KEY_INFIX "%s", fleet->keys.prefix, digits);
	if (on_loop->closing || (command->action == TTL_CLAIM && is_being_restored(fleet, key, key_length)))
		return NULL;
	const size_t size = sizeof(struct ttl_call) + command->value.length;
	struct ttl_call *pending = ps_redis_call_new(size, SCRIPT_TTL_STORE, on_overdue, on_done);
	if (!pending)
		return NULL;
	pending->store = store;
	pending->command = *command;
	pending->command.value.bytes = pending->value;
	if (command->value.length)
		memcpy(pending->value, command->value.bytes, command->value.length);

	struct redis_call *call = &pending->call;
	ps_redis_call_add_key(call, key, key_length);
	ps_resp_text(call_argument(call), actions[command->action]);
	ps_resp_string(call_argument(call), pending->value, command->value.length);
	ps_resp_number(call_argument(call), (uint64_t)(command->lifetime_ns / PENSTOCK_MILLISECOND) + 1);
	ps_resp_string(call_argument(call), command->expected.bytes, command->expected.length);
	return ps_client_run(on_loop->client, call) ? pending : NULL;
}

bool ps_ttl_store_is_short(struct penstock_store *store)
{
	return ps_quota_is_short(&store_of(store)->redis->fleet.memory);
}
