#include "server/frontend/jwt/cache.h"

#include <sodium.h>
#include <stdlib.h>

#define BUCKETS 65536

struct jwt_lru {
	struct link entries; /* least recently used first */
	size_t bytes, capacity;
};

struct jwt_cache {
	unsigned char secret[crypto_shorthash_KEYBYTES];
	struct jwt_lru good, bad;
	struct jwt_entry *buckets[BUCKETS];
};

struct jwt_cache *jwt_cache_new(void)
{
	struct jwt_cache *cache = sodium_init() < 0 ? NULL : calloc(1, sizeof(*cache));
	if (!cache)
		return NULL;
	crypto_shorthash_keygen(cache->secret);
	list_init(&cache->good.entries);
	list_init(&cache->bad.entries);
	cache->good.capacity = JWT_CACHE_GOOD_BYTES;
	cache->bad.capacity = JWT_CACHE_BAD_BYTES;
	return cache;
}

static void shrink(struct jwt_cache *cache, struct jwt_lru *lru, size_t bytes)
{
	while (lru->bytes > bytes) {
		struct jwt_entry *entry = LIST_POP(struct jwt_entry, &lru->entries, link);
		struct jwt_entry **place = &cache->buckets[entry->hash % BUCKETS];
		while (*place != entry)
			place = &(*place)->next;
		*place = entry->next;
		lru->bytes -= entry->size;
		free(entry);
	}
}

void jwt_cache_clear(struct jwt_cache *cache)
{
	shrink(cache, &cache->good, 0);
	shrink(cache, &cache->bad, 0);
}

void jwt_cache_free(struct jwt_cache *cache)
{
	if (cache)
		jwt_cache_clear(cache);
	free(cache);
}

static uint64_t hash_of(const struct jwt_cache *cache, struct penstock_text token)
{
	uint64_t hash;
	crypto_shorthash((unsigned char *)&hash, (const unsigned char *)token.bytes, token.length, cache->secret);
	return hash;
}

static struct jwt_lru *lru_for(struct jwt_cache *cache, const struct jwt_verdict *verdict)
{
	return verdict->problem ? &cache->bad : &cache->good;
}

/* Tokens are compared only when their keyed hashes agree, so the time taken reveals nothing about a cached token. */
struct jwt_entry *jwt_cache_find(struct jwt_cache *cache, struct penstock_text token)
{
	const uint64_t hash = hash_of(cache, token);
	struct jwt_entry *entry = cache->buckets[hash % BUCKETS];
	while (entry && (entry->hash != hash || !text_equal(entry->token, token)))
		entry = entry->next;
	if (entry) {
		link_remove(&entry->link);
		list_append(&lru_for(cache, &entry->verdict)->entries, &entry->link);
	}
	return entry;
}

struct jwt_entry *jwt_cache_add(struct jwt_cache *cache, struct penstock_text token, struct jwt_verdict verdict,
                                const struct body_result *claims)
{
	size_t size = sizeof(struct jwt_entry) + token.length;
	for (size_t i = 0; i < claims->count; i++)
		size += sizeof(struct penstock_attribute) + claims->attributes[i].value.length;
	struct jwt_lru *lru = lru_for(cache, &verdict);
	shrink(cache, lru, size < lru->capacity ? lru->capacity - size : 0);
	struct jwt_entry *entry = malloc(size);
	if (!entry)
		return NULL;
	char *text = (char *)&entry->attributes[claims->count];
	*entry = (struct jwt_entry){ .hash = hash_of(cache, token),
		                     .size = size,
		                     .token = { text, token.length },
		                     .verdict = verdict,
		                     .attribute_count = claims->count };
	text = mempcpy(text, token.bytes, token.length);
	for (size_t i = 0; i < claims->count; i++) {
		const struct penstock_attribute *claim = &claims->attributes[i];
		entry->attributes[i] = (struct penstock_attribute){ claim->name, { text, claim->value.length } };
		text = mempcpy(text, claim->value.bytes, claim->value.length);
	}
	entry->next = cache->buckets[entry->hash % BUCKETS];
	cache->buckets[entry->hash % BUCKETS] = entry;
	list_append(&lru->entries, &entry->link);
	lru->bytes += size;
	return entry;
}
