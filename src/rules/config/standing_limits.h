/* The limits of one rule's standing overrides, by key. Unlike the rest of a rule set, the table changes while engines
 * use it, so setting one key's limit needs no new engine. One thread writes it, and any number read it without a lock.
 * That is safe because an entry is never moved or freed before the table is. */
#pragma once

#include "core/table/key.h"
#include "rules/config/rule.h"

/* The table never grows. The system gives memory only to the buckets that are written, 8 MiB at most. */
#define STANDING_BUCKET_BITS 20
#define STANDING_BUCKETS ((size_t)1 << STANDING_BUCKET_BITS)

/* A limit as an operator gave it. A reload may change its rule's decimals and period afterwards. */
struct standing_value {
	bool is_set;                  /* false once the override has ended */
	struct penstock_amount count; /* its units may be PENSTOCK_UNLIMITED */
	int64_t period_ns;
};

/* The writer allocates it, usually as the first member of a struct of its own. */
struct standing_entry {
	struct standing_entry *next; /* in its bucket */
	uint64_t hash_low;
	uint32_t hash_high;
	_Atomic uint32_t version; /* odd while `words` are being written */
	_Atomic uint64_t words[2];
};

struct standing_limits {
	struct key_secret secret; /* what keys are hashed with */
	/* In the order of their hashes, which is the same on every node. */
	_Atomic(struct standing_entry *) buckets[STANDING_BUCKETS];
};

/* Returns: the entry of that hash, or NULL. */
struct standing_entry *ps_standing_find(const struct standing_limits *table, struct key hash);
struct standing_value ps_standing_value(const struct standing_entry *entry);

/* Both return: an entry in the order of the buckets, or NULL at the end. `entry` is NULL to get the first. */
struct standing_entry *ps_standing_first_from(const struct standing_limits *table, size_t bucket);
struct standing_entry *ps_standing_next(const struct standing_limits *table, const struct standing_entry *entry);

static inline size_t standing_bucket(uint64_t hash_low)
{
	return hash_low >> (64 - STANDING_BUCKET_BITS);
}

/* These two are for the writer. The table must have no entry for that hash yet. */
void ps_standing_insert(struct standing_limits *table, struct standing_entry *entry, struct key hash);
void ps_standing_store(struct standing_entry *entry, struct standing_value value);

/* For a rule that has a `standing` table. Sets *count to the key's own N, in the rule's smallest unit and for the
 * period of rule->limits[0]. It may be 0 or PENSTOCK_UNLIMITED. Returns: false if the key has no standing override. */
bool ps_standing_limit(const struct rule *rule, struct penstock_text key, uint64_t *count);
