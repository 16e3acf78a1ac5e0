/* The inside of a ledger, and how a thread gets one key of it to itself. */
#pragma once

#include "core/algorithm.h"
#include "core/ledger.h"
#include "core/shape.h"
#include "core/table.h"

/* A ledger's limits, and the slot layout that serves them all. */
struct terms {
	struct limit *limits;
	size_t count;
	size_t state_bytes;
	bool indexed; /* a struct standing follows each state */
};

/* Which of several limits a key has. */
struct standing {
	uint32_t limit_index;
	uint32_t rate_changes; /* the ledger's, when the key got its rate */
};

#define NO_MARK ((struct penstock_mark){ 0, 0, 0, 0 })
#define REFUND_TALLIES 64

struct ledger {
	_Atomic(struct table *) table;
	/* Set while the terms change. The changer then locks every entry in turn, so a thread that holds an entry and
	 * finds this clear, or that holds the table's mutex, can rely on the terms. */
	atomic_bool changing;
	/* A copy of the only limit, which stays in place for decisions that read it without a lock. While the terms
	 * change, or if there are several limits, `shape` is SHAPE_OTHER. */
	_Atomic enum shape shape;
	struct limit only;
	struct terms terms;
	enum penstock_algorithm algorithm;
	bool evict;
	struct retired *retired;
	struct terms prepared;         /* whose limits a change may use, so that it need not allocate */
	_Atomic uint32_t rate_changes; /* of any key, so far */
	/* Running totals of refunds, each for a share of the keys. They tell a later refund how low a level has been.
	 */
	_Atomic uint64_t refund_tallies[REFUND_TALLIES];
};

/* A key's locked entry or, for a key that is absent, the table's mutex. */
struct hold {
	struct table *table;
	struct entry *entry;
	bool has_mutex;
};

struct hold ps_hold_slow(struct ledger *ledger, struct key key);

/* Lock the mutex of the ledger's table, and return the table. */
struct table *ps_hold_table(struct ledger *ledger);

static inline struct table *ledger_table(const struct ledger *ledger)
{
	return atomic_load_explicit(&ledger->table, memory_order_acquire);
}

static inline bool ledger_is_changing(const struct ledger *ledger)
{
	return atomic_load_explicit(&ledger->changing, memory_order_acquire);
}

static inline enum shape ledger_shape(const struct ledger *ledger)
{
	return atomic_load_explicit(&ledger->shape, memory_order_acquire);
}

static inline struct hold hold_key(struct ledger *ledger, struct key key)
{
	struct table *table = ledger_table(ledger);
	struct entry *entry = table_lock_key(table, key);
	if (LIKELY(entry && !ledger_is_changing(ledger)))
		return (struct hold){ table, entry, false };
	if (entry)
		entry_unlock(entry);
	const struct hold hold = ps_hold_slow(ledger, key);
	return (struct hold){ hold.table, hold.entry, hold.has_mutex };
}

static inline void hold_release_as(const struct hold *hold, bool is_refusing)
{
	if (hold->entry)
		entry_unlock_from(hold->entry, entry_version(hold->entry), is_refusing);
	if (UNLIKELY(hold->has_mutex))
		pthread_mutex_unlock(&hold->table->mutex);
}

static inline void hold_release(const struct hold *hold)
{
	hold_release_as(hold, false);
}

/* An absent key may have been forgotten at a later time than the caller's. Going back before that would grant its use
 * twice. */
static inline int64_t lag_behind(const struct table *table, int64_t now_ns)
{
	return later(atomic_load_explicit(&table->forgotten_ns, memory_order_relaxed) - now_ns, 0);
}

/* Whether an absent key can be added. */
bool ps_hold_make_room(const struct ledger *ledger, struct table *table, struct key key, struct moment now);

/* Add the absent key, after ps_hold_make_room() said that it can be. Returns: its entry, locked. */
struct entry *ps_hold_add(const struct ledger *ledger, struct table *table, struct key key, const struct limit *limit,
                          struct moment now);

/* Move a held key to another of the ledger's limits. */
void ps_hold_switch(struct ledger *ledger, struct entry *entry, const struct limit *limit, struct moment now);

static inline struct standing *terms_standing(const struct terms *terms, const void *state)
{
	return (struct standing *)((const char *)state + terms->state_bytes);
}

static inline uint32_t terms_index_of(const struct terms *terms, const void *state)
{
	return terms->indexed ? terms_standing(terms, state)->limit_index : 0;
}

static inline const struct limit *terms_limit_of(const struct terms *terms, const void *state)
{
	return &terms->limits[terms_index_of(terms, state)];
}

static inline void terms_assign(const struct terms *terms, void *state, const struct limit *limit,
                                uint32_t rate_changes)
{
	if (terms->indexed)
		*terms_standing(terms, state) = (struct standing){ (uint32_t)(limit - terms->limits), rate_changes };
}

/* Differs from an earlier reading if the key's rate has changed in between, even if it has changed back. */
static inline uint32_t ledger_rate_changes(const struct ledger *ledger, const void *state)
{
	return ledger->terms.indexed ? terms_standing(&ledger->terms, state)->rate_changes
	                             : atomic_load_explicit(&ledger->rate_changes, memory_order_relaxed);
}

struct ledger_expiry {
	struct expiry expiry;
	const struct terms *terms;
	struct moment now;
};

struct ledger_expiry ps_ledger_expiry(const struct terms *terms, struct moment now);
