/* A hash table from text to a number, filled from the rule file and then only read. Clients look things up but never
 * add any, so the hash needs no secret. A zeroed map is empty. */
#pragma once

#include "util/arena.h"
#include "util/simd.h"

#define MAP_NONE UINT32_MAX

/* A key's first and last 8 bytes. Together with its length, they identify any key of up to 16 bytes. */
struct key_ends {
	uint64_t head, tail;
};

struct map_slot {
	struct key_ends ends;
	const char *key; /* NULL while empty */
	uint32_t length;
	uint32_t value;
};

struct map {
	struct map_slot *slots;
	uint64_t lengths; /* a bit for each key's length, modulo 64 */
	uint32_t count;
	uint32_t mask;
	uint8_t shift; /* a hash is shifted right by this much to give a slot's index */
	bool any_case;
};

/* Add a copy of the key, unless it is there. Returns: the value that it now has, or MAP_NONE if memory ran out. */
uint32_t ps_map_add(struct map *map, struct arena *arena, struct penstock_text key, uint32_t value);

uint64_t ps_map_hash_middle(struct penstock_text key, uint64_t case_bits);
bool ps_map_slot_holds(const struct map *map, const struct map_slot *slot, struct penstock_text key);

static inline struct key_ends ends_of(struct penstock_text key)
{
	return (struct key_ends){ first_word(key),
		                  key.length > WORD_BYTES ? word_at(key.bytes + key.length - WORD_BYTES) : 0 };
}

/* The hash's high bits depend on every bit of its inputs. */
static inline uint64_t map_mix(uint64_t first, uint64_t second)
{
	const uint64_t golden = 0x9e3779b97f4a7c15;
	return (first ^ __builtin_bswap64(second * golden)) * golden;
}

/* Returns: the key's slot, or the empty one where it belongs. */
static inline struct map_slot *map_find(const struct map *map, struct penstock_text key, bool any_case)
{
	const uint64_t case_bits = any_case ? 0x2020202020202020 : 0;
	const struct key_ends ends = ends_of(key);
	const bool is_whole = key.length <= BLOCK_BYTES;
	const uint64_t rest = is_whole ? key.length : ps_map_hash_middle(key, case_bits);
	for (uint64_t i = map_mix(ends.head | case_bits, (ends.tail | case_bits) + rest) >> map->shift;; i++) {
		struct map_slot *slot = &map->slots[i & map->mask];
		const uint64_t difference = (slot->ends.head ^ ends.head) | (slot->ends.tail ^ ends.tail);
		if (!(difference & ~case_bits) && slot->length == key.length &&
		    ((is_whole && !difference) || ps_map_slot_holds(map, slot, key)))
			return slot;
		if (!slot->key)
			return slot;
	}
}

/* For a caller that knows whether the map ignores letter case. */
static inline uint32_t map_value(const struct map *map, struct penstock_text key, bool any_case)
{
	if (!(map->lengths >> key.length % 64 & 1))
		return MAP_NONE;
	const struct map_slot *slot = map_find(map, key, any_case);
	return slot->key ? slot->value : MAP_NONE;
}

/* Returns: the key's value, or MAP_NONE. */
uint32_t ps_map_get(const struct map *map, struct penstock_text key);
