#include "redis/store/registry.h"

#include <stdlib.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"

struct registry_call {
	struct redis_call call;
	struct fleet_registry *registry;
	bool lists;
};

static void deliver_list(struct fleet_registry *registry, const redisReply *reply)
{
	struct penstock_text *texts = calloc(reply->elements + 1, sizeof(*texts));
	size_t count = 0;
	for (const redisReply *item; texts && (item = ps_reply_item(reply, count, REDIS_REPLY_STRING));)
		texts[count++] = (struct penstock_text){ item->str, item->len };
	if (texts)
		registry->listed(registry, texts, count);
	free(texts);
}

/* On a connection that has gone silent the call may never end, and it must not hold up the next sync. */
static void on_overdue(struct redis_call *call)
{
	CONTAINER_OF(call, struct registry_call, call)->registry->is_syncing = false;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	const struct registry_call *sync = CONTAINER_OF(call, struct registry_call, call);
	sync->registry->is_syncing &= call->late;
	if (sync->lists && outcome == REDIS_ANSWERED && reply->type == REDIS_REPLY_ARRAY)
		deliver_list(sync->registry, reply);
}

void ps_registry_sync(struct fleet_registry *registry, struct penstock_store *store,
                      const struct registry_entry *entries, size_t count, bool lists)
{
	struct registry_call *sync = lists && registry->is_syncing
	                                     ? NULL
	                                     : ps_redis_call_new(sizeof *sync, SCRIPT_REGISTRY, on_overdue, on_done);
	if (!sync)
		return;
	sync->registry = registry;
	sync->lists = lists;
	fleet_add_key(&store_of(store)->redis->fleet, &sync->call, registry->name);
	ps_resp_text(call_argument(&sync->call), lists ? "list" : "post");
	for (size_t i = 0; i < count; i++) {
		ps_resp_number(call_argument(&sync->call), (uint64_t)entries[i].until_ms);
		ps_resp_text(call_argument(&sync->call), entries[i].text);
	}
	registry->is_syncing = ps_client_run(store_of(store)->client, &sync->call);
}

bool ps_fleet_is_settled(struct penstock_store *store)
{
	return ps_client_settled(store_of(store)->client);
}

bool ps_fleet_reaches_registry(struct penstock_store *store)
{
	return ps_client_available(store_of(store)->client, ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)), false);
}

bool ps_fleet_reaches_all(struct penstock_store *store)
{
	for (unsigned shard = 0; shard < SHARDS; shard++)
		if (!ps_client_available(store_of(store)->client, store_of(store)->redis->fleet.keys.slots[shard],
		                         false))
			return false;
	return ps_fleet_reaches_registry(store);
}

int64_t ps_fleet_now_ns(struct penstock_store *store)
{
	return fleet_now(&store_of(store)->redis->fleet).unix_ns;
}

const char *ps_fleet_node_name(struct penstock_store *store)
{
	return store_of(store)->redis->fleet.membership.name;
}

uint64_t ps_fleet_lasting_id(struct penstock_store *store)
{
	return store_of(store)->redis->fleet.membership.holder;
}

bool ps_fleet_hash_secret(struct penstock_redis *redis, struct key_secret *secret)
{
	if (!redis->fleet.membership.secret_version)
		return false;
	*secret = ps_membership_secret(&redis->fleet.membership);
	return true;
}
