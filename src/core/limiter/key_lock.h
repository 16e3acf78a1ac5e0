/* The inside of a ledger, and how a thread gets one key of it to itself. */
#pragma once

#include "core/algorithm/algorithm.h"
#include "core/algorithm/variant.h"
#include "core/limiter/keyed_limiter.h"
#include "core/table/table.h"

/* A ledger's limits, and the slot layout that serves them all. */
struct limit_list {
	struct limit *limits;
	size_t count;
	size_t state_bytes;
	bool indexed;   /* a struct limit_assignment follows each state */
	bool is_inline; /* the list is empty, and each key stores its own limit: see inline_limit.h */
};

/* Which of several limits a key has. */
struct limit_assignment {
	uint32_t limit_index;
	uint32_t rate_changes; /* the ledger's, when the key got its rate */
};

#define NO_MARK ((struct penstock_mark){ 0, 0, 0, 0 })
#define REFUND_TALLIES 64

struct keyed_limiter {
	_Atomic(struct table *) table;
	/* Set while the terms change. The changer then locks every entry in turn, so a thread that holds an entry and
	 * finds this clear, or that holds the table's mutex, can rely on the terms. */
	atomic_bool changing;
	/* A copy of the only limit, which stays in place for decisions that read it without a lock. While the terms
	 * change, or if there are several limits, `shape` is VARIANT_GENERIC. */
	_Atomic enum variant variant;
	struct limit only;
	struct limit_list list;
	enum penstock_algorithm algorithm;
	bool evict;
	struct retired_table *retired;
	struct limit_list prepared;    /* whose limits a change may use, so that it need not allocate */
	_Atomic uint32_t rate_changes; /* of any key, so far */
	/* Running totals of refunds, each for a share of the keys. They tell a later refund how low a level has been.
	 */
	_Atomic uint64_t refund_tallies[REFUND_TALLIES];
};

/* A key's locked entry or, for a key that is absent, the table's mutex. */
struct key_lock {
	struct table *table;
	struct entry *entry;
	bool has_mutex;
};

struct key_lock ps_lock_key_slow(struct keyed_limiter *keyed_limiter, struct key key);

/* Lock the mutex of the ledger's table, and return the table. */
struct table *ps_lock_table(struct keyed_limiter *keyed_limiter);

static inline struct table *current_table(const struct keyed_limiter *keyed_limiter)
{
	return atomic_load_explicit(&keyed_limiter->table, memory_order_acquire);
}

static inline bool limits_are_changing(const struct keyed_limiter *keyed_limiter)
{
	return atomic_load_explicit(&keyed_limiter->changing, memory_order_acquire);
}

static inline enum variant current_variant(const struct keyed_limiter *keyed_limiter)
{
	return atomic_load_explicit(&keyed_limiter->variant, memory_order_acquire);
}

static inline struct key_lock lock_key(struct keyed_limiter *keyed_limiter, struct key key)
{
	struct table *table = current_table(keyed_limiter);
	struct entry *entry = table_lock_key(table, key);
	if (LIKELY(entry && !limits_are_changing(keyed_limiter)))
		return (struct key_lock){ table, entry, false };
	if (entry)
		entry_unlock(entry);
	const struct key_lock lock = ps_lock_key_slow(keyed_limiter, key);
	return (struct key_lock){ lock.table, lock.entry, lock.has_mutex };
}

static inline void unlock_key_as(const struct key_lock *lock, bool is_refusing)
{
	if (lock->entry)
		entry_unlock_from(lock->entry, entry_version(lock->entry), is_refusing);
	if (UNLIKELY(lock->has_mutex))
		pthread_mutex_unlock(&lock->table->mutex);
}

static inline void unlock_key(const struct key_lock *lock)
{
	unlock_key_as(lock, false);
}

/* An absent key may have been forgotten at a later time than the caller's. Going back before that would grant its use
 * twice. */
static inline int64_t lag_behind(const struct table *table, int64_t now_ns)
{
	return later(atomic_load_explicit(&table->forgotten_ns, memory_order_relaxed) - now_ns, 0);
}

/* Whether an absent key can be added. */
bool ps_locked_make_room(const struct keyed_limiter *keyed_limiter, struct table *table, struct key key,
                         struct moment now);

/* Add the absent key, after ps_locked_make_room() said that it can be. Returns: its entry, locked. */
struct entry *ps_locked_add_key(const struct keyed_limiter *keyed_limiter, struct table *table, struct key key,
                                const struct limit *limit, struct moment now);

/* Move a held key to another of the ledger's limits. */
void ps_locked_switch_limit(struct keyed_limiter *keyed_limiter, struct entry *entry, const struct limit *limit,
                            struct moment now);

static inline struct limit_assignment *limit_list_assignment(const struct limit_list *list, const void *state)
{
	return (struct limit_assignment *)((const char *)state + list->state_bytes);
}

static inline uint32_t limit_list_index_of(const struct limit_list *list, const void *state)
{
	return list->indexed ? limit_list_assignment(list, state)->limit_index : 0;
}

static inline const struct limit *limit_list_limit_of(const struct limit_list *list, const void *state)
{
	return &list->limits[limit_list_index_of(list, state)];
}

static inline void limit_list_assign(const struct limit_list *list, void *state, const struct limit *limit,
                                     uint32_t rate_changes)
{
	if (list->indexed)
		*limit_list_assignment(list, state) =
		        (struct limit_assignment){ (uint32_t)(limit - list->limits), rate_changes };
}

/* Differs from an earlier reading if the key's rate has changed in between, even if it has changed back. */
static inline uint32_t key_rate_changes(const struct keyed_limiter *keyed_limiter, const void *state)
{
	return keyed_limiter->list.indexed ? limit_list_assignment(&keyed_limiter->list, state)->rate_changes
	                                   : atomic_load_explicit(&keyed_limiter->rate_changes, memory_order_relaxed);
}

struct limit_expiry {
	struct table_expiry expiry;
	const struct limit_list *list;
	struct moment now;
};

struct limit_expiry ps_limit_expiry(const struct limit_list *list, struct moment now);
