#include "redis/store/registry.h"

#include <stdlib.h>

#include "redis/format/slot.h"
#include "redis/store/store.h"

extern const char ps_redis_bulletin_lua[];

struct visit {
	struct redis_call call;
	struct redis_script script;
	struct fleet_registry *registry;
	bool lists;
};

static void hand_over(struct fleet_registry *registry, const redisReply *reply)
{
	struct penstock_text *texts = calloc(reply->elements + 1, sizeof(*texts));
	size_t count = 0;
	for (const redisReply *item; texts && (item = ps_reply_item(reply, count, REDIS_REPLY_STRING));)
		texts[count++] = (struct penstock_text){ item->str, item->len };
	if (texts)
		registry->listed(registry, texts, count);
	free(texts);
}

/* On a connection that has gone silent it may never end, and must not hold up the next visit. */
static void on_overdue(struct redis_call *call)
{
	CONTAINER_OF(call, struct visit, call)->registry->is_syncing = false;
}

static void on_done(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply)
{
	struct visit *visit = CONTAINER_OF(call, struct visit, call);
	visit->registry->is_syncing &= call->late;
	if (visit->lists && outcome == REDIS_ANSWERED && reply->type == REDIS_REPLY_ARRAY)
		hand_over(visit->registry, reply);
	ps_buffer_free(&call->strings);
	free(visit);
}

void ps_registry_sync(struct fleet_registry *registry, struct penstock_store *store,
                      const struct registry_entry *postings, size_t count, bool lists)
{
	struct visit *visit = registry->is_syncing ? NULL : malloc(sizeof(*visit));
	if (!visit)
		return;
	char key[KEY_NAME_SIZE];
	snprintf(key, sizeof(key), "%s" FLEET_TAG "%s", store_of(store)->node->section.keys.prefix, registry->name);
	*visit = (struct visit){ .call = { .script = &visit->script,
		                           .key_count = 1,
		                           .argument_count = 1 + 2 * count,
		                           .slot = ps_redis_slot(FLEET_TAG, strlen(FLEET_TAG)),
		                           .overdue = on_overdue,
		                           .done = on_done },
		                 .registry = registry,
		                 .lists = lists };
	ps_redis_script_init(&visit->script, ps_redis_bulletin_lua);
	struct buffer *strings = &visit->call.strings;
	ps_resp_text(strings, key);
	ps_resp_text(strings, lists ? "list" : "post");
	for (size_t i = 0; i < count; i++) {
		ps_resp_number(strings, (uint64_t)postings[i].until_ms);
		ps_resp_text(strings, postings[i].text);
	}
	registry->is_syncing = true;
	if (!ps_client_run(store_of(store)->client, &visit->call))
		on_done(&visit->call, REDIS_NOT_RUN, NULL);
}

bool ps_fleet_is_settled(struct penstock_store *store)
{
	return ps_client_settled(store_of(store)->client);
}

int64_t ps_fleet_now_ns(struct penstock_store *store)
{
	return node_now(store_of(store)->node).unix_ns;
}

const char *ps_fleet_node_name(struct penstock_store *store)
{
	return store_of(store)->node->fleet.name;
}
