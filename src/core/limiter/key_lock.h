/* The inside of a keyed limiter, and how a thread locks one of its keys.
 *
 * Lock order: a table's mutex before its entries, and several limiters in the order of their addresses. */
#pragma once

#include <assert.h>

#include "core/algorithm/algorithm.h"
#include "core/algorithm/variant.h"
#include "core/limiter/keyed_limiter.h"
#include "core/limiter/limit_list.h"
#include "core/table/table.h"

#define NO_MARK ((struct penstock_mark){ 0, 0, 0, 0 })
#define REFUND_TALLIES 64

struct keyed_limiter {
	_Atomic(struct table *) table;
	/* Set while the limits change. The changing thread then locks every entry in turn. So a thread can rely on
	 * `list` if it holds an entry's lock and finds this clear, or if it holds the table's mutex. */
	atomic_bool changing;
	/* `only` is a copy of the only limit. It keeps its address, so decisions can read it without a lock. While the
	 * limits change, or if there are several, `variant` is VARIANT_GENERIC and `only` is not used that way. */
	_Atomic enum variant variant;
	struct limit only;
	struct limit_list list;
	enum penstock_algorithm algorithm;
	bool evict;
	struct ring_memory rings;
	struct budget ring_budget;     /* for a limiter that has no shared memory */
	struct limit_list prepared;    /* allocated ahead, so that the next change cannot fail */
	_Atomic uint32_t rate_changes; /* how often the rate of any key has changed */
	/* Running totals of refunds, which keys share by hash. They bound how low a level can have been. */
	_Atomic uint64_t refund_tallies[REFUND_TALLIES];
};

/* A key's locked entry or, for a key that is absent, the table's mutex. */
struct key_lock {
	struct table *table;
	struct entry *entry;
	bool has_mutex;
};

struct key_lock ps_lock_key_slow(struct keyed_limiter *limiter, struct key key);

/* Locks the mutex of the limiter's current table, and returns that table. */
struct table *ps_lock_table(struct keyed_limiter *limiter);

static inline struct table *current_table(const struct keyed_limiter *limiter)
{
	return atomic_load_explicit(&limiter->table, memory_order_acquire);
}

static inline bool limits_are_changing(const struct keyed_limiter *limiter)
{
	return atomic_load_explicit(&limiter->changing, memory_order_acquire);
}

static inline enum variant current_variant(const struct keyed_limiter *limiter)
{
	return atomic_load_explicit(&limiter->variant, memory_order_acquire);
}

static inline struct key_lock lock_key(struct keyed_limiter *limiter, struct key key)
{
	struct table *table = current_table(limiter);
	struct entry *entry = table_lock_key(table, key);
	if (LIKELY(entry && !limits_are_changing(limiter)))
		return (struct key_lock){ table, entry, false };
	if (entry)
		entry_unlock(entry);
	const struct key_lock lock = ps_lock_key_slow(limiter, key);
	return (struct key_lock){ lock.table, lock.entry, lock.has_mutex };
}

static inline void unlock_key_as(const struct key_lock *lock, bool is_refusing)
{
	assert(lock->entry || lock->has_mutex);
	if (lock->entry)
		entry_unlock_from(lock->entry, entry_version(lock->entry), is_refusing);
	if (UNLIKELY(lock->has_mutex))
		pthread_mutex_unlock(&lock->table->mutex);
}

static inline void unlock_key(const struct key_lock *lock)
{
	unlock_key_as(lock, false);
}

/* How far the caller's time is behind the latest expiry of a removed key. An absent key may be that one, and deciding
 * it at an earlier time would grant the same quota twice. */
static inline int64_t lag_behind(const struct table *table, int64_t now_ns)
{
	return later(atomic_load_explicit(&table->latest_removed_ns, memory_order_relaxed) - now_ns, 0);
}

/* Whether an absent key can be added. */
bool ps_locked_make_room(const struct keyed_limiter *limiter, struct table *table, struct key key, struct moment now);

/* Adds the absent key, after ps_locked_make_room() has returned true. Returns: its entry, locked. */
struct entry *ps_locked_add_key(const struct keyed_limiter *limiter, struct table *table, struct key key,
                                uint32_t index, const struct limit *limit, struct moment now);

/* Migrates a locked key to `limit`, which is the limiter's at `index` or is varied from it. */
void ps_locked_switch_limit(struct keyed_limiter *limiter, struct entry *entry, uint32_t index,
                            const struct limit *limit, struct moment now);

/* Differs from an earlier reading if the key's rate has changed in between, even if it has changed back. */
static inline uint32_t key_rate_changes(const struct keyed_limiter *limiter, const void *state)
{
	return limiter->list.indexed ? limit_list_assignment(&limiter->list, state)->rate_changes
	                             : atomic_load_explicit(&limiter->rate_changes, memory_order_relaxed);
}

/* Tells the table when keys expire under a limiter's limits. */
struct limit_expiry {
	struct table_expiry expiry;
	const struct limit_list *list;
	struct moment now;
};

struct limit_expiry ps_limit_expiry(const struct limit_list *list, struct moment now);
