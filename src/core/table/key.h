/* A key is 96 bits of a hash under a secret, so clients can neither aim for a collision nor be identified from it. */
#pragma once

#include "util/wire.h"

#define KEY_BYTES 12

struct key {
	uint64_t low;  /* never 0, which marks an empty slot */
	uint64_t high; /* below 2^32, in a whole word so that a key stays in two registers */
};

/* The key of a limit that all requests share. */
#define GLOBAL_KEY ((struct key){ .low = 1 })

struct key_secret {
	unsigned char bytes[16];
};

/* Returns: 0, or -errno if the system has no random bytes to give. */
int ps_key_secret_random(struct key_secret *secret);

/* SipHash-2-4: the same on every machine, so these keys can be stored and shared. */
struct key ps_key_hash(const struct key_secret *secret, const void *bytes, size_t length);

/* Tells texts apart, alike on every machine. It has no secret, so it is only for finding mistakes. To cover several
 * texts, give one's result as the next one's seed. */
uint64_t ps_fingerprint(uint64_t seed, struct penstock_text text);

static inline bool key_equals(struct key first, struct key second)
{
	return first.low == second.low && first.high == second.high;
}

static inline struct key key_from_words(uint64_t low, uint64_t high)
{
	return (struct key){ .low = low + !low, .high = (uint32_t)high };
}

/* A key in a binary format. */
static inline void *wire_put_key(void *out, struct key key)
{
	return wire_put(wire_put(out, key.low, 8), key.high, 4);
}

static inline struct key wire_take_key(struct wire_reader *wire)
{
	const uint64_t low = wire_take(wire, 8);
	return (struct key){ low, wire_take(wire, 4) };
}
