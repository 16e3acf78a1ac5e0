/* The takes. The commonest request is of a known key, and can go ahead at once. That path is few enough instructions to
 * run while the CPU reads its clock, as long as every other case leaves it by a last call that needs few registers. */
#include "core/limiter.h"
#include "core/peek.h"

#define BATCH_KEYS 32 /* about as many cache misses as a core keeps in flight */

#define FLAT __attribute__((flatten))
#define APART __attribute__((flatten, noinline))

static inline struct penstock_decision take_unlocked(enum shape shape, struct ledger *ledger,
                                                     const struct sighting *seen, struct key key, uint64_t cost,
                                                     struct moment now)
{
	struct penstock_decision refusal;
	if (peek_refuses(shape, ledger, seen, (struct ask){ cost, 0, 0, now }, &refusal, NULL))
		return decision_copy(refusal);
	return ps_ledger_take(ledger, key, cost, now);
}

static inline struct penstock_decision decide_in(enum shape shape, const struct limit *limit, union state *state,
                                                 uint64_t cost, int64_t now_ns)
{
	const struct ask ask = { cost, 0, limit->flow.max_wait_ns, { now_ns, now_ns } };
	const struct penstock_decision decision = shape_check(shape, limit, state, &ask);
	return decision.verdict == PENSTOCK_ALLOW && cost ? shape_charge(shape, limit, state, &ask, decision)
	                                                  : decision_copy(decision);
}

/* Any request on a key that try_lock() has locked, which this unlocks. */
APART static struct penstock_decision take_locked(const struct ledger *ledger, struct entry *entry, uint64_t cost,
                                                  int64_t now_ns)
{
	const struct limit *limit = &ledger->only;
	const enum shape shape = state_shape(limit, entry_state(entry));
	const struct penstock_decision decision =
	        CALL_IN_SHAPE(shape, decide_in, limit, entry_state(entry), cost, now_ns);
	entry_unlock_from(entry, entry_version(entry), decision.verdict != PENSTOCK_ALLOW);
	return decision_copy(decision);
}

/* The shape must have been read after the version. A change of limit sets SHAPE_OTHER and then moves every version on,
 * so the lock also confirms the shape. */
static inline bool try_lock(enum shape shape, const struct sighting *seen)
{
	return shape != SHAPE_OTHER && LIKELY(!(seen->version & ENTRY_FLAGS)) &&
	       LIKELY(entry_lock_from(seen->entry, seen->version));
}

static inline struct penstock_decision take_seen(enum shape shape, struct ledger *ledger, struct sighting seen,
                                                 struct key key, uint64_t cost, struct moment now)
{
	if (!try_lock(shape, &seen))
		return take_unlocked(shape, ledger, &seen, key, cost, now);
	const int64_t now_ns = shape_time(shape, now);
	uint64_t remaining;
	if (UNLIKELY(!shape_admit_at_once(shape, &ledger->only, entry_state(seen.entry), cost, now_ns, &remaining)))
		return take_locked(ledger, seen.entry, cost, now_ns);
	entry_unlock_from(seen.entry, seen.version, false);
	return decision_allow(remaining, 0);
}

static inline struct penstock_decision take(struct ledger *ledger, struct table *table, struct entry *start,
                                            struct key key, uint64_t cost, struct moment now)
{
	const struct sighting seen = table_sight(table, start, key);
	const enum shape shape = ledger_shape(ledger);
	return CALL_IN_SHAPE(shape, take_seen, ledger, seen, key, cost, now);
}

static inline struct penstock_decision take_at(struct ledger *ledger, struct key key, uint64_t cost, struct moment now)
{
	struct table *table = ledger_table(ledger);
	return take(ledger, table, table_fetch(table, key), key, cost, now);
}

APART static struct penstock_decision take_by_slow_clock(struct penstock_limiter *limiter, struct key key,
                                                         uint64_t cost)
{
	return take_at(limiter->ledger, key, cost, clock_now(&limiter->clock));
}

/* The key's memory is on its way while the clock is read. */
static inline struct penstock_decision take_now(struct penstock_limiter *limiter, struct key key, uint64_t cost)
{
	struct ledger *ledger = limiter->ledger;
	struct table *table = ledger_table(ledger);
	struct entry *start = table_fetch(table, key);
	struct moment now;
	if (UNLIKELY(!clock_extrapolate(&limiter->clock, &now)))
		return take_by_slow_clock(limiter, key, cost);
	return take(ledger, table, start, key, cost, now);
}

APART static struct penstock_decision take_by_siphash(struct penstock_limiter *limiter, const void *key,
                                                      size_t key_length, uint64_t cost)
{
	return take_by_slow_clock(limiter, local_hash_of(&limiter->hash, key, key_length), cost);
}

FLAT struct penstock_decision penstock_take(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                            uint64_t cost)
{
	if (!key_length)
		return take_now(limiter, KEY_OF_ALL, cost);
	if (UNLIKELY(!limiter->hash.has_aes))
		return take_by_siphash(limiter, key, key_length, cost);
	return take_now(limiter, local_hash_of(&limiter->hash, key, key_length), cost);
}

FLAT struct penstock_decision penstock_take_id(struct penstock_limiter *limiter, uint64_t id, uint64_t cost)
{
	return take_now(limiter, local_hash_of(&limiter->hash, &id, sizeof id), cost);
}

APART static struct penstock_decision take_key_at(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                                  uint64_t cost, int64_t now_ns)
{
	return take_at(limiter->ledger, local_hash_of(&limiter->hash, key, key_length), cost,
	               moment_of(now_ns, now_ns));
}

FLAT struct penstock_decision penstock_take_at(struct penstock_limiter *limiter, const void *key, size_t key_length,
                                               uint64_t cost, int64_t now_ns)
{
	if (key_length || UNLIKELY((uint64_t)now_ns >= PENSTOCK_TIME_MAX))
		return take_key_at(limiter, key, key_length, cost, now_ns);
	return take_at(limiter->ledger, KEY_OF_ALL, cost, (struct moment){ now_ns, now_ns });
}

static inline bool names_the_same_key(const struct penstock_item *item, const struct penstock_item *other)
{
	return item->key == other->key && item->key_length == other->key_length;
}

/* Items that follow each other with one key. */
struct run {
	struct key key;
	struct entry *start;
	const struct penstock_item *end;
};

/* As many as can go ahead at once share one lock. Returns: the first item that is left. */
static inline const struct penstock_item *admit_run(enum shape shape, const struct ledger *ledger,
                                                    const struct sighting *seen, const struct penstock_item *item,
                                                    const struct penstock_item *end, int64_t now_ns,
                                                    struct penstock_decision *decision)
{
	for (uint64_t remaining; item < end && shape_admit_at_once(shape, &ledger->only, entry_state(seen->entry),
	                                                           item->cost, now_ns, &remaining);
	     item++)
		decision_store(decision++, decision_allow(remaining, 0));
	return item;
}

static inline void take_together(enum shape shape, struct penstock_limiter *limiter, const struct penstock_item *items,
                                 size_t count, struct moment now, struct penstock_decision *decisions)
{
	struct ledger *ledger = limiter->ledger;
	struct table *table = ledger_table(ledger);
	const bool is_large = table_prefetch_bytes(table);
	struct run runs[BATCH_KEYS], *last = runs;
	for (const struct penstock_item *item = items; item < items + count; last++) {
		const struct penstock_item *first = item;
		last->key = local_hash_of(&limiter->hash, item->key, item->key_length);
		last->start = is_large ? table_fetch_home(table, last->key) : table_start(table, last->key);
		while (++item < items + count && names_the_same_key(item, first))
			continue;
		last->end = item;
	}
	if (is_large)
		for (struct run *run = runs; run < last; run++)
			run->start = table_fetch_rest(table, run->start, run->key);
	const struct penstock_item *item = items;
	for (const struct run *run = runs; run < last; run += item == run->end) {
		const struct sighting seen = table_sight(table, run->start, run->key);
		if (LIKELY(ledger_shape(ledger) == shape) && try_lock(shape, &seen)) {
			const int64_t now_ns = shape_time(shape, now);
			item = admit_run(shape, ledger, &seen, item, run->end, now_ns, &decisions[item - items]);
			if (LIKELY(item == run->end)) {
				entry_unlock_from(seen.entry, seen.version, false);
				continue;
			}
			decisions[item - items] = take_locked(ledger, seen.entry, item->cost, now_ns);
		} else {
			decision_store(&decisions[item - items],
			               take_unlocked(shape, ledger, &seen, run->key, item->cost, now));
		}
		item++;
	}
}

FLAT void penstock_take_batch(struct penstock_limiter *limiter, const struct penstock_item *items, size_t count,
                              struct penstock_decision *decisions)
{
	const struct moment now = clock_now(&limiter->clock);
	const enum shape shape = ledger_shape(limiter->ledger);
	for (size_t first = 0; first < count; first += BATCH_KEYS)
		CALL_IN_SHAPE(shape, take_together, limiter, items + first, least(count - first, BATCH_KEYS), now,
		              decisions + first);
}
