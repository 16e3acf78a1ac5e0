/* Records of one size that expire, in bounded memory. Any thread may use a shelf. */
#pragma once

#include "core/table/key.h"

#define TTL_MAP_SHARDS 8

struct ttl_map {
	struct table *shards[TTL_MAP_SHARDS];
};

/* A record starts with an int64_t: the monotonic time at which it expires. Start zeroed, and close also after a
 * failure. Returns: 0 or -errno. */
int ps_ttl_map_open(struct ttl_map *map, size_t record_bytes, size_t memory_bytes);
void ps_ttl_map_close(struct ttl_map *map);

/* A key that no other thread can touch until ps_ttl_map_unlock. */
struct ttl_map_slot {
	struct table *table;
	struct key key;
	int64_t now_ns;
	void *record; /* NULL if it has none that is live */
};

struct ttl_map_slot ps_ttl_map_lock(struct ttl_map *map, struct key key, int64_t now_ns);
/* Returns: where to write the key's record, or NULL if there is no room for one. */
void *ps_ttl_map_insert(struct ttl_map_slot *slot);
void ps_ttl_map_unlock(struct ttl_map_slot *slot);
