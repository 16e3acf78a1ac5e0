/* A small chained hash map from keys to items, which keep their addresses. It has no lock of its own. */
#pragma once

#include "core/table/key.h"

/* The first member of each item. */
struct key_map_node {
	struct key key;
	struct key_map_node *next; /* in its bucket, or in the list of spare items */
};

/* To make an empty map, set the first two fields and zero the rest. */
struct key_map {
	size_t item_bytes;
	uint64_t multiplier; /* odd; it must be secret unless the keys are hashes under a secret */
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
