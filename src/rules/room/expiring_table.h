/* A hash table of entries that each have a 64-bit id and a time at which they expire. An entry is the first member of
 * its owner's struct, and stays at one address. Clients must not be able to choose the ids. A zeroed table is empty. */
#pragma once

#include "util/heap.h"

struct expiring_entry {
	struct expiring_entry *next; /* in its bucket */
	uint64_t id;
	struct heap_node expiry;
};

struct expiring_table {
	struct expiring_entry **buckets;
	size_t bucket_count, count;
	struct heap expiries;
};

/* Returns: the entry, even if it has expired, or NULL. */
void *ps_expiring_find(const struct expiring_table *table, uint64_t id);

/* Add a zeroed entry of `size` bytes, whose id must be new. Returns: NULL if memory is short. */
void *ps_expiring_add(struct expiring_table *table, uint64_t id, size_t size, int64_t expires_ns);

static inline void expiring_set(struct expiring_table *table, struct expiring_entry *entry, int64_t expires_ns)
{
	ps_heap_set(&table->expiries, &entry->expiry, expires_ns);
}

/* Returns: an entry that has expired, or NULL. It stays in the table. */
static inline void *expiring_first_due(const struct expiring_table *table, int64_t now_ns)
{
	struct heap_node *first = table->expiries.first;
	return first && first->due_ns <= now_ns ? CONTAINER_OF(first, struct expiring_entry, expiry) : NULL;
}

/* Returns: the first entry if `entry` is NULL, else the one after it, in no particular order. NULL after the last. */
void *ps_expiring_next(const struct expiring_table *table, const struct expiring_entry *entry);

/* These free what they remove. */
void ps_expiring_remove(struct expiring_table *table, struct expiring_entry *entry);
void ps_expiring_sweep(struct expiring_table *table, int64_t now_ns);
void ps_expiring_clear(struct expiring_table *table);
