/* One slot of the key table. Each has its own lock, so that threads on different keys share nothing. The lock is a
 * sequence lock: a reader can also copy the entry without locking, and then check that its version has not changed. */
#pragma once

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "core/table/key.h"
#include "util/arithmetic.h"

/* The low bits of an entry's version. */
#define ENTRY_LOCKED 1U
#define ENTRY_REFUSING 2U /* a hint: the last request was refused, so try the next without locking */
#define ENTRY_FLAGS 3U

/* Followed in memory by the key's state. With most buckets and fixed windows, two fill a cache line. */
struct entry {
	/* Changes whenever the key or its state does. It belongs to the slot, and stays behind when the key moves. */
	atomic_uint version;
	_Atomic uint32_t key_high;
	_Atomic uint64_t key_low; /* 0: the slot is empty */
};

static inline void *entry_state(struct entry *entry)
{
	return entry + 1;
}

static inline uint64_t entry_key_low(const struct entry *entry)
{
	return atomic_load_explicit(&entry->key_low, memory_order_acquire);
}

static inline struct key entry_key(const struct entry *entry)
{
	const uint64_t low = entry_key_low(entry);
	return (struct key){ low, atomic_load_explicit(&entry->key_high, memory_order_relaxed) };
}

static inline bool entry_has_key(const struct entry *entry, struct key key)
{
	return LIKELY(entry_key_low(entry) == key.low) &&
	       LIKELY(atomic_load_explicit(&entry->key_high, memory_order_relaxed) == key.high);
}

static inline unsigned entry_version(const struct entry *entry)
{
	return atomic_load_explicit(&entry->version, memory_order_acquire);
}

/* Whether the entry is unchanged since entry_version() returned `version`, so what was read in between is
 * consistent. */
static inline bool entry_is_still_at(const struct entry *entry, unsigned version)
{
#ifndef __SANITIZE_THREAD__ /* which has no fences */
	atomic_thread_fence(memory_order_acquire);
#endif
	return entry_version(entry) == version;
}

/* version: one at which the entry was unlocked. Succeeds only if it has not changed since. */
static inline bool entry_lock_from(struct entry *entry, unsigned version)
{
	assert(!(version & ENTRY_LOCKED));
	return atomic_compare_exchange_strong_explicit(&entry->version, &version, version + ENTRY_LOCKED,
	                                               memory_order_acquire, memory_order_relaxed);
}

static inline bool entry_try_lock(struct entry *entry, unsigned version)
{
	return !(version & ENTRY_LOCKED) && entry_lock_from(entry, version);
}

/* version: the one that the entry was locked at. */
static inline void entry_unlock_from(struct entry *entry, unsigned version, bool is_refusing)
{
	assert(atomic_load_explicit(&entry->version, memory_order_relaxed) & ENTRY_LOCKED);
	atomic_store_explicit(&entry->version, (version | ENTRY_FLAGS) + 1 + (is_refusing ? ENTRY_REFUSING : 0),
	                      memory_order_release);
}

static inline void entry_unlock(struct entry *entry)
{
	entry_unlock_from(entry, atomic_load_explicit(&entry->version, memory_order_relaxed), false);
}

/* Spins, yields or sleeps, so that the lock's holder can finish. `attempts` counts the failures so far. */
void ps_entry_back_off(unsigned attempts);

static inline void entry_lock(struct entry *entry)
{
	for (unsigned attempts = 0; !entry_try_lock(entry, entry_version(entry)); attempts++)
		ps_entry_back_off(attempts);
}
