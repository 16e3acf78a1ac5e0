#include "util/map.h"

uint64_t ps_map_hash_middle(struct penstock_text key, uint64_t case_bits)
{
	uint64_t hash = key.length;
	for (size_t at = WORD_BYTES; at + WORD_BYTES < key.length; at += WORD_BYTES)
		hash = map_mix(word_at(key.bytes + at) | case_bits, hash);
	return hash;
}

bool ps_map_slot_holds(const struct map *map, const struct map_slot *slot, struct penstock_text key)
{
	const struct penstock_text held = { slot->key, slot->length };
	return text_equal(held, key) || (map->any_case && text_equal_any_case(held, key));
}

uint32_t ps_map_get(const struct map *map, struct penstock_text key)
{
	return map_value(map, key, map->any_case);
}

static bool grow(struct map *map, struct arena *arena)
{
	const struct map old = *map;
	const uint32_t size = old.slots ? 2 * (old.mask + 1) : 4;
	struct map_slot *slots = ps_arena_zeroed(arena, size, sizeof(*slots));
	if (!slots)
		return false;
	map->slots = slots;
	map->mask = size - 1;
	map->shift = (uint8_t)__builtin_clzll(map->mask);
	for (uint32_t i = 0; old.slots && i <= old.mask; i++) {
		const struct map_slot *slot = &old.slots[i];
		if (slot->key)
			*map_find(map, (struct penstock_text){ slot->key, slot->length }, map->any_case) = *slot;
	}
	return true;
}

uint32_t ps_map_add(struct map *map, struct arena *arena, struct penstock_text key, uint32_t value)
{
	if (map->count >= (map->mask + 1) / 2 && !grow(map, arena))
		return MAP_NONE;
	struct map_slot *slot = map_find(map, key, map->any_case);
	if (slot->key)
		return slot->value;
	*slot = (struct map_slot){ ends_of(key), ps_arena_copy(arena, key), (uint32_t)key.length, value };
	if (!slot->key)
		return MAP_NONE;
	map->count++;
	map->lengths |= UINT64_C(1) << key.length % 64;
	return value;
}
