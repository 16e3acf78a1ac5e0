#include "core/table/key_map.h"

#include <assert.h>
#include <stdlib.h>

#define FIRST_BITS 3
#define SPARES_MAX 1024

static size_t bucket_count(const struct key_map *map)
{
	return map->buckets ? (size_t)1 << map->bits : 0;
}

static struct key_map_node **bucket_of(const struct key_map *map, struct key key)
{
	return &map->buckets[key.low * map->multiplier >> (64 - map->bits)];
}

static void push(struct key_map_node **list, struct key_map_node *item)
{
	item->next = *list;
	*list = item;
}

/* If memory is short, the chains just grow longer. */
static void grow(struct key_map *map)
{
	struct key_map grown = *map;
	grown.bits = map->buckets ? map->bits + 1 : FIRST_BITS;
	grown.buckets = calloc((size_t)1 << grown.bits, sizeof(struct key_map_node *));
	if (!grown.buckets)
		return;
	for (size_t index = 0; index < bucket_count(map); index++)
		for (struct key_map_node *item = map->buckets[index], *next; item; item = next) {
			next = item->next;
			push(bucket_of(&grown, item->key), item);
		}
	free(map->buckets);
	map->buckets = grown.buckets;
	map->bits = grown.bits;
}

static struct key_map_node *new_item(struct key_map *map)
{
	struct key_map_node *item = map->spares;
	if (!item)
		return malloc(map->item_bytes);
	map->spares = item->next;
	map->spare_count--;
	return item;
}

void *ps_key_map_find(const struct key_map *map, struct key key)
{
	struct key_map_node *item = map->buckets ? *bucket_of(map, key) : NULL;
	while (item && !key_equals(item->key, key))
		item = item->next;
	return item;
}

void *ps_key_map_find_or_add(struct key_map *map, struct key key)
{
	struct key_map_node *item = ps_key_map_find(map, key);
	if (item)
		return item;
	if (map->count >= bucket_count(map))
		grow(map);
	if (!map->buckets || !(item = new_item(map)))
		return NULL;
	memset(item, 0, map->item_bytes);
	item->key = key;
	push(bucket_of(map, key), item);
	map->count++;
	return item;
}

void ps_key_map_remove(struct key_map *map, struct key_map_node *item)
{
	struct key_map_node **place = bucket_of(map, item->key);
	assert(ps_key_map_find(map, item->key) == item);
	while (*place != item)
		place = &(*place)->next;
	*place = item->next;
	map->count--;
	if (map->spare_count == SPARES_MAX) {
		free(item);
		return;
	}
	push(&map->spares, item);
	map->spare_count++;
}

static void free_list(struct key_map_node *item)
{
	for (struct key_map_node *next; item; item = next) {
		next = item->next;
		free(item);
	}
}

void ps_key_map_free(struct key_map *map)
{
	for (size_t index = 0; index < bucket_count(map); index++)
		free_list(map->buckets[index]);
	free_list(map->spares);
	free(map->buckets);
}
