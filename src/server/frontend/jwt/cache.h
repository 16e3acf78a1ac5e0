/* Remembers the verdicts on recent tokens, in bounded memory, for one thread. */
#pragma once

#include "server/frontend/jwt/token.h"

/* Good and bad tokens are kept apart, so that a flood of bad ones cannot push the good ones out. */
#define JWT_CACHE_GOOD_BYTES (16 << 20)
#define JWT_CACHE_BAD_BYTES (1 << 20)

struct jwt_entry {
	struct jwt_entry *next; /* in its bucket */
	struct link link;       /* in order of use */
	uint64_t hash;
	size_t size;
	struct penstock_text token;
	struct jwt_verdict verdict;
	uint64_t fetch; /* the JWKS fetch that was asked for on its behalf, or 0 */
	size_t attribute_count;
	struct penstock_attribute attributes[];
};

struct jwt_cache;

/* Returns: NULL if memory is short. */
struct jwt_cache *jwt_cache_new(void);
void jwt_cache_free(struct jwt_cache *cache);
void jwt_cache_clear(struct jwt_cache *cache);

/* Returns: the entry, or NULL. An entry lasts until the next jwt_cache_add() or jwt_cache_clear(). */
struct jwt_entry *jwt_cache_find(struct jwt_cache *cache, struct penstock_text token);
/* Copies the token and the claims' values, and forgets the least recently used. Returns: NULL if memory is short. */
struct jwt_entry *jwt_cache_add(struct jwt_cache *cache, struct penstock_text token, struct jwt_verdict verdict,
                                const struct body_result *claims);
