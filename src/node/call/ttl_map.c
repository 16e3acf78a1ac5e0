#include "node/call/ttl_map.h"

#include "core/table/table.h"

int ps_ttl_map_open(struct ttl_map *map, size_t record_bytes, size_t memory_bytes)
{
	int error = 0;
	for (size_t i = 0; i < TTL_MAP_SHARDS && !error; i++)
		error = ps_table_new(record_bytes, memory_bytes / TTL_MAP_SHARDS, NULL, &map->shards[i]);
	return error;
}

void ps_ttl_map_close(struct ttl_map *map)
{
	for (size_t i = 0; i < TTL_MAP_SHARDS && map->shards[i]; i++)
		ps_table_free(map->shards[i]);
}

static int64_t expires_ns(const struct table_expiry *expiry, void *record)
{
	(void)expiry;
	return *(const int64_t *)record;
}

struct ttl_map_slot ps_ttl_map_lock(struct ttl_map *map, struct key key, int64_t now_ns)
{
	struct table *table = map->shards[key.high % TTL_MAP_SHARDS];
	pthread_mutex_lock(&table->mutex);
	struct entry *entry = table_find(table, key);
	const bool is_live = entry && expires_ns(NULL, entry_state(entry)) > now_ns;
	return (struct ttl_map_slot){ table, key, now_ns, is_live ? entry_state(entry) : NULL };
}

void *ps_ttl_map_insert(struct ttl_map_slot *slot)
{
	if (slot->record)
		return slot->record;
	struct entry *entry = table_find(slot->table, slot->key);
	if (!entry) {
		if (!ps_table_make_room(slot->table, slot->key, &(struct table_expiry){ expires_ns, slot->now_ns }))
			return NULL;
		entry = ps_table_add(slot->table, slot->key);
		entry_unlock(entry);
	}
	return slot->record = entry_state(entry);
}

void ps_ttl_map_unlock(struct ttl_map_slot *slot)
{
	pthread_mutex_unlock(&slot->table->mutex);
}
