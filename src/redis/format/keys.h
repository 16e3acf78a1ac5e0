/* The names of keys in Redis: the prefix, a shard's tag in braces, and 96 bits of a keyed hash in base 64.
 *
 * Hashing takes two steps, so that a charge can be queued before the fleet's secret is known. The shard depends on the
 * key's values alone, so all the rules that count one user share a cluster slot and are decided atomically. */
#pragma once

#include "core/table/key.h"
#include "penstock/store.h"
#include "redis/format/value.h"

/* Few enough that requests which arrive together share calls, and enough to spread evenly over dozens of primaries. */
#define SHARDS 128
#define PREFIX_MAX 128
#define KEY_NAME_SIZE (PREFIX_MAX + 24)

struct digest {
	unsigned char bytes[16];
};

/* What a key counts: one rule, and one combination of the values of its `key` attributes. */
struct subject {
	struct digest rule, values;
};

struct key_space {
	char prefix[PREFIX_MAX + 1];
	struct digest salt; /* of key_secret */
	uint16_t slots[SHARDS];
};

/* key_secret: "" for none. */
void ps_key_space_init(struct key_space *space, const char *prefix, const char *key_secret);

struct digest ps_digest_values(const struct key_space *space, struct penstock_text values);

/* A digest of the rule's name, algorithm and decimals: see redis/fleet/schemas.h. */
struct digest ps_digest_rule(const struct penstock_shared_rule *rule);
struct digest ps_digest_name(const char *name);

static inline unsigned subject_shard(const struct subject *subject)
{
	return subject->values.bytes[0] % SHARDS;
}

static inline struct key subject_key(const struct subject *subject, const struct key_secret *secret)
{
	return ps_key_hash(secret, subject, sizeof *subject);
}

/* Writes the prefix and the tag. Returns: their end. */
char *ps_key_start(const struct key_space *space, unsigned shard, char name[KEY_NAME_SIZE]);

/* Returns: the name's length. */
size_t ps_key_name(const struct key_space *space, unsigned shard, struct key key, char name[KEY_NAME_SIZE]);
