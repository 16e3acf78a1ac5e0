/* The key table: a hash table with linear probing in one region. Each slot holds its key's state, so a look-up is one
 * cache miss.
 *
 * Finding a key takes no lock and may miss one that is being moved, so a miss must be confirmed under the mutex.
 * Adding, moving and removing keys all need the mutex.
 *
 * A key's home slot, where its search starts, rises with its hash, so growth only moves keys upwards. They are moved in
 * place, the highest hashes first and a few with each new key: there is no second table and no long pause. Shrinking is
 * the same in reverse. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>

#include "core/table/entry.h"
#include "core/table/region.h"
#include "util/arithmetic.h"

#define CACHE_LINE_BYTES ((size_t)64)
#define PREFETCH_STEP_BYTES (3 * CACHE_LINE_BYTES)

/* Tells the table when each key expires, so that it can remove expired ones. */
struct table_expiry {
	int64_t (*expires_ns)(const struct table_expiry *expiry, void *state);
	int64_t now_ns;
};

struct table {
	unsigned char *slots;
	size_t stride;
	/* The number of home slots; a short overflow tail follows them. While the table is being resized, hashes up to
	 * `split` use `fewer_homes`. */
	atomic_size_t homes, fewer_homes;
	_Atomic uint64_t split;
	_Atomic int64_t latest_removed_ns; /* the latest expiry of any key that has been removed */
	atomic_size_t prefetch_bytes;
	atomic_bool is_nearly_full; /* as of the latest new key: see ps_table_keys_left() */

	alignas(CACHE_LINE_BYTES) pthread_mutex_t mutex;
	struct region region;
	size_t end; /* the last slot, which stays empty and so ends every search */
	size_t count;
	size_t sweep_cursor; /* the next slot to check for expiry */
	size_t sweep_misses; /* keys checked since an expired one was last found */
	size_t sweep_credit;
	int64_t credited_ns;
	bool may_shrink;         /* false while it waits for the keys that it was preallocated for */
	size_t shrinks_to_bytes; /* 0 unless it is shrinking */
	unsigned first_version;  /* the version of a slot that has held no key since it got its memory */
	/* Optional, and set by its owner: told of each expired or evicted key, while that is still locked. */
	void (*on_remove)(void *owner, void *state);
	void *owner;
	/* The table that this one replaced. Other threads may still be searching it, so it is freed only with this one.
	 */
	struct table *replaced;
};

size_t ps_table_min_bytes(size_t state_bytes);

/* Returns: 0, -ENOSPC if own_bytes is below ps_table_min_bytes, or -ENOMEM. */
int ps_table_new(size_t state_bytes, size_t own_bytes, struct budget *shared, struct table **table);
void ps_table_free(struct table *table);

static inline struct entry *table_slot(const struct table *table, size_t index)
{
	return (struct entry *)(table->slots + index * table->stride);
}

static inline size_t table_home(const struct table *table, uint64_t hash)
{
	const size_t homes = LIKELY(hash > atomic_load_explicit(&table->split, memory_order_relaxed))
	                             ? atomic_load_explicit(&table->homes, memory_order_acquire)
	                             : atomic_load_explicit(&table->fewer_homes, memory_order_acquire);
	return (size_t)((uint128)hash * homes >> 64);
}

/* Where the search for a key starts. A key known at compile time to be GLOBAL_KEY needs no arithmetic. */
static inline struct entry *table_start(const struct table *table, struct key key)
{
	return table_slot(table,
	                  __builtin_constant_p(key.low) && key.low == GLOBAL_KEY.low ? 0 : table_home(table, key.low));
}

/* How much to fetch ahead of a search: 0 if the table fits the CPU's cache. */
static inline size_t table_prefetch_bytes(const struct table *table)
{
	return atomic_load_explicit(&table->prefetch_bytes, memory_order_relaxed);
}

static inline void prefetch_slots(const struct entry *start, size_t bytes)
{
	for (size_t offset = 0; offset < bytes; offset += PREFETCH_STEP_BYTES) {
		__asm__ volatile(""); /* GCC drops a function that only prefetches */
		__builtin_prefetch((const char *)start + offset);
		__builtin_prefetch((const char *)start + offset + CACHE_LINE_BYTES);
		__builtin_prefetch((const char *)start + offset + 2 * CACHE_LINE_BYTES);
	}
}

/* table_start(), and starts to prefetch the slots there. */
static inline struct entry *table_fetch(const struct table *table, struct key key)
{
	struct entry *start = table_start(table, key);
	prefetch_slots(start, __builtin_constant_p(key.low) ? 0 : table_prefetch_bytes(table));
	return start;
}

static inline struct entry *table_next(const struct table *table, struct entry *entry)
{
	return (struct entry *)((unsigned char *)entry + table->stride);
}

/* The first of two prefetch passes for a batch of keys. A core keeps only so many cache misses in flight, so this
 * fetches just two lines for each key. */
static inline struct entry *table_fetch_home(const struct table *table, struct key key)
{
	struct entry *start = table_start(table, key);
	__builtin_prefetch(start);
	__builtin_prefetch((const char *)start + CACHE_LINE_BYTES);
	return start;
}

/* The second pass: fetches more for a key that lies beyond those two lines, which would otherwise hold up the batch.
 * Returns: the slot where the search continues. */
static inline struct entry *table_fetch_rest(const struct table *table, struct entry *entry, struct key key)
{
	const uintptr_t fetched_end = ((uintptr_t)entry & -CACHE_LINE_BYTES) + 2 * CACHE_LINE_BYTES;
	while ((uintptr_t)entry < fetched_end && entry_key_low(entry) != key.low && entry_key_low(entry))
		entry = table_next(table, entry);
	if ((uintptr_t)entry + table->stride > fetched_end)
		prefetch_slots(entry, table_prefetch_bytes(table));
	return entry;
}

/* The result of a search without the mutex. Unless `version` is locked, the entry held the key at that version. */
struct table_hit {
	const struct table *table;
	struct entry *entry; /* NULL if the key was not found; `version` is then ENTRY_LOCKED */
	unsigned version;
};

static inline struct table_hit table_lookup(const struct table *table, struct entry *entry, struct key key)
{
	for (;; entry = table_next(table, entry)) {
		const unsigned version = entry_version(entry);
		if (entry_has_key(entry, key))
			return (struct table_hit){ table, entry, version };
		if (!entry_key_low(entry))
			return (struct table_hit){ table, NULL, ENTRY_LOCKED };
	}
}

static inline struct entry *table_find(const struct table *table, struct key key)
{
	return table_lookup(table, table_start(table, key), key).entry;
}

/* Returns: the key's entry, locked, or NULL if it was not found. */
static inline struct entry *table_lock_key(const struct table *table, struct key key)
{
	for (unsigned attempts = 0;; attempts++) {
		const struct table_hit hit = table_lookup(table, table_start(table, key), key);
		if (UNLIKELY(!hit.entry) || LIKELY(entry_try_lock(hit.entry, hit.version)))
			return hit.entry;
		ps_entry_back_off(attempts);
	}
}

/* For the rest, the caller holds the mutex and no entry lock of this table. */

/* Whether `key`, which is absent, can be added as things stand. */
bool ps_table_has_room(const struct table *table, struct key key);

/* Grow an empty table ahead of `count` keys. Returns: whether they fit. */
bool ps_table_reserve(struct table *table, size_t count);

/* Removes some expired keys, and resizes if that is due. Returns: whether `key`, which is absent, can be added. */
bool ps_table_make_room(struct table *table, struct key key, const struct table_expiry *expiry);

/* Removes some expired keys.
 * Returns: about how many more keys fit, if the table holds three quarters of the most it ever can; else SIZE_MAX. */
size_t ps_table_keys_left(struct table *table, const struct table_expiry *expiry);

/* Evicts keys near `key`, those that would expire soonest, until `key` can be added. */
void ps_table_evict(struct table *table, struct key key, const struct table_expiry *expiry);

/* Returns: the new entry, locked and with a zeroed state. */
struct entry *ps_table_add(struct table *table, struct key key);

/* If the table is large or uses shared memory, removes the expired keys among `slots` slots, and shrinks if that is
 * due. Returns: whether it found anything to do. */
bool ps_table_reclaim(struct table *table, size_t slots, const struct table_expiry *expiry);

/* Removes every expired key. */
void ps_table_sweep(struct table *table, const struct table_expiry *expiry);

/* Visits the next few hundred keys; start *done_up_to at 0. The mutex may be released between calls, and a key that is
 * there throughout is visited exactly once. Returns: whether there are more. */
bool ps_table_walk(struct table *table, uint64_t *done_up_to, void (*visit)(void *context, struct entry *entry),
                   void *context);

/* Removes every key and frees the memory. Afterwards the table may only be searched or freed. */
void ps_table_clear(struct table *table);

/* Why a table has no room: the system has no memory to give, or the table has all that it may take. */
static inline int table_full_error(const struct table *table)
{
	return table->region.allocation_failed ? -ENOMEM : -ENOSPC;
}
