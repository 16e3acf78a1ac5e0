/* A small hash map from keys to items that stay in place. It has no lock of its own. */
#pragma once

#include "core/table/key.h"

/* The first member of each item. */
struct key_map_node {
	struct key key;
	struct key_map_node *next; /* in its bucket, or among the spares */
};

/* Zeroed but for the first two fields, it is empty. */
struct key_map {
	size_t item_bytes;
	uint64_t multiplier; /* odd. It must be secret unless the keys are */
	struct key_map_node **buckets;
	unsigned bits;
	size_t count;
	struct key_map_node *spares;
	size_t spare_count;
};

/* Returns: the key's item, or NULL. */
void *ps_key_map_find(const struct key_map *map, struct key key);

/* Returns: the key's item, which is added zeroed if there is none, or NULL if memory is short. */
void *ps_key_map_find_or_add(struct key_map *map, struct key key);
void ps_key_map_remove(struct key_map *map, struct key_map_node *item);
void ps_key_map_free(struct key_map *map);
