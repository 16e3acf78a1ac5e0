/* penstock_take() and its variations: the hot path.
 *
 * The commonest request is for a known key and can go ahead at once. That path is few enough instructions to run while
 * the CPU reads its clock. To keep it so, every other case leaves it through a tail call that needs few registers. */
#include "core/limiter/limiter.h"
#include "core/limiter/optimistic_read.h"

#define BATCH_KEYS 32 /* about as many cache misses as a core keeps in flight */

#define INLINE_CALLEES __attribute__((flatten))

static inline struct penstock_decision take_unlocked(enum variant variant, struct keyed_limiter *keyed,
                                                     const struct table_hit *hit, struct key key, uint64_t cost,
                                                     struct moment now)
{
	struct penstock_decision refusal;
	if (optimistic_read_refuses(variant, keyed, hit, (struct limit_request){ cost, 0, 0, now }, &refusal, NULL))
		return decision_copy(refusal);
	return ps_keyed_limiter_take(keyed, key, cost, now);
}

static inline struct penstock_decision decide_in(enum variant variant, const struct limit *limit, union state *state,
                                                 uint64_t cost, int64_t now_ns)
{
	const struct limit_request request = { cost, 0, limit->rate.max_wait_ns, { now_ns, now_ns } };
	const struct penstock_decision decision = variant_check(variant, limit, state, &request);
	return decision.verdict == PENSTOCK_ALLOW && cost ? variant_charge(variant, limit, state, &request, decision)
	                                                  : decision_copy(decision);
}

/* Decides any request on a key that try_lock() has locked, and unlocks it. */
FLATTEN static struct penstock_decision take_locked(const struct keyed_limiter *keyed, struct entry *entry,
                                                    uint64_t cost, int64_t now_ns)
{
	const struct limit *limit = &keyed->only;
	const enum variant variant = state_variant(limit, entry_state(entry));
	const struct penstock_decision decision =
	        CALL_VARIANT(variant, decide_in, limit, entry_state(entry), cost, now_ns);
	entry_unlock_from(entry, entry_version(entry), decision.verdict != PENSTOCK_ALLOW);
	return decision_copy(decision);
}

/* The variant must have been read after the version. A change of limit sets VARIANT_GENERIC and then bumps every
 * entry's version, so taking the lock also confirms the variant. */
static inline bool try_lock(enum variant variant, const struct table_hit *hit)
{
	return variant != VARIANT_GENERIC && LIKELY(!(hit->version & ENTRY_FLAGS)) &&
	       LIKELY(entry_lock_from(hit->entry, hit->version));
}

static inline struct penstock_decision take_hit(enum variant variant, struct keyed_limiter *keyed, struct table_hit hit,
                                                struct key key, uint64_t cost, struct moment now)
{
	if (!try_lock(variant, &hit))
		return take_unlocked(variant, keyed, &hit, key, cost, now);
	const int64_t now_ns = variant_time(variant, now);
	uint64_t remaining;
	if (UNLIKELY(!variant_admit_at_once(variant, &keyed->only, entry_state(hit.entry), cost, now_ns, &remaining)))
		return take_locked(keyed, hit.entry, cost, now_ns);
	entry_unlock_from(hit.entry, hit.version, false);
	return decision_allow(remaining, 0);
}

static inline struct penstock_decision take(struct keyed_limiter *keyed, struct table *table, struct entry *start,
                                            struct key key, uint64_t cost, struct moment now)
{
	const struct table_hit hit = table_lookup(table, start, key);
	const enum variant variant = current_variant(keyed);
	return CALL_VARIANT(variant, take_hit, keyed, hit, key, cost, now);
}

static inline struct penstock_decision take_at(struct keyed_limiter *keyed, struct key key, uint64_t cost,
                                               struct moment now)
{
	struct table *table = current_table(keyed);
	return take(keyed, table, table_fetch(table, key), key, cost, now);
}

FLATTEN static struct penstock_decision take_by_slow_clock(struct penstock_limiter *limiter, struct key key,
                                                           uint64_t cost)
{
	return take_at(limiter->keyed, key, cost, clock_now(&limiter->clock));
}

/* The key's memory is prefetched while the clock is read. */
static inline struct penstock_decision take_now(struct penstock_limiter *limiter, struct key key, uint64_t cost)
{
	struct keyed_limiter *keyed = limiter->keyed;
	struct table *table = current_table(keyed);
	struct entry *start = table_fetch(table, key);
	struct moment now;
	if (UNLIKELY(!clock_extrapolate(&limiter->clock, &now)))
		return take_by_slow_clock(limiter, key, cost);
	return take(keyed, table, start, key, cost, now);
}

FLATTEN static struct penstock_decision take_by_siphash(struct penstock_limiter *limiter, const void *key,
                                                        size_t key_length, uint64_t cost)
{
	return take_by_slow_clock(limiter, local_hash_of(&limiter->hash, key, key_length), cost);
}

INLINE_CALLEES struct penstock_decision penstock_take(struct penstock_limiter *limiter, const void *key,
                                                      size_t key_length, uint64_t cost)
{
	if (!key_length)
		return take_now(limiter, GLOBAL_KEY, cost);
	if (UNLIKELY(!limiter->hash.has_aes))
		return take_by_siphash(limiter, key, key_length, cost);
	return take_now(limiter, local_hash_of(&limiter->hash, key, key_length), cost);
}

INLINE_CALLEES struct penstock_decision penstock_take_id(struct penstock_limiter *limiter, uint64_t id, uint64_t cost)
{
	return take_now(limiter, local_hash_of(&limiter->hash, &id, sizeof id), cost);
}

FLATTEN static struct penstock_decision take_key_at(struct penstock_limiter *limiter, const void *key,
                                                    size_t key_length, uint64_t cost, int64_t now_ns)
{
	return take_at(limiter->keyed, local_hash_of(&limiter->hash, key, key_length), cost, moment_of(now_ns, now_ns));
}

INLINE_CALLEES struct penstock_decision penstock_take_at(struct penstock_limiter *limiter, const void *key,
                                                         size_t key_length, uint64_t cost, int64_t now_ns)
{
	if (key_length || UNLIKELY((uint64_t)now_ns >= PENSTOCK_TIME_MAX))
		return take_key_at(limiter, key, key_length, cost, now_ns);
	return take_at(limiter->keyed, GLOBAL_KEY, cost, (struct moment){ now_ns, now_ns });
}

static inline bool names_the_same_key(const struct penstock_item *item, const struct penstock_item *other)
{
	return item->key == other->key && item->key_length == other->key_length;
}

/* Consecutive items of a batch that have the same key. */
struct item_run {
	struct key key;
	struct entry *start;
	const struct penstock_item *end;
};

/* Admits, under one lock, as many of the items as can go ahead at once. Returns: the first item that is left. */
static inline const struct penstock_item *admit_run(enum variant variant, const struct keyed_limiter *keyed,
                                                    const struct table_hit *hit, const struct penstock_item *item,
                                                    const struct penstock_item *end, int64_t now_ns,
                                                    struct penstock_decision *decision)
{
	for (uint64_t remaining; item < end && variant_admit_at_once(variant, &keyed->only, entry_state(hit->entry),
	                                                             item->cost, now_ns, &remaining);
	     item++)
		decision_store(decision++, decision_allow(remaining, 0));
	return item;
}

static inline void take_together(enum variant variant, struct penstock_limiter *limiter,
                                 const struct penstock_item *items, size_t count, struct moment now,
                                 struct penstock_decision *decisions)
{
	struct keyed_limiter *keyed = limiter->keyed;
	struct table *table = current_table(keyed);
	const bool is_large = table_prefetch_bytes(table);
	struct item_run runs[BATCH_KEYS], *last = runs;
	for (const struct penstock_item *item = items; item < items + count; last++) {
		const struct penstock_item *first = item;
		last->key = local_hash_of(&limiter->hash, item->key, item->key_length);
		last->start = is_large ? table_fetch_home(table, last->key) : table_start(table, last->key);
		while (++item < items + count && names_the_same_key(item, first))
			continue;
		last->end = item;
	}
	if (is_large)
		for (struct item_run *run = runs; run < last; run++)
			run->start = table_fetch_rest(table, run->start, run->key);
	const struct penstock_item *item = items;
	for (const struct item_run *run = runs; run < last; run += item == run->end) {
		const struct table_hit hit = table_lookup(table, run->start, run->key);
		if (LIKELY(current_variant(keyed) == variant) && try_lock(variant, &hit)) {
			const int64_t now_ns = variant_time(variant, now);
			item = admit_run(variant, keyed, &hit, item, run->end, now_ns, &decisions[item - items]);
			if (LIKELY(item == run->end)) {
				entry_unlock_from(hit.entry, hit.version, false);
				continue;
			}
			decisions[item - items] = take_locked(keyed, hit.entry, item->cost, now_ns);
		} else {
			decision_store(&decisions[item - items],
			               take_unlocked(variant, keyed, &hit, run->key, item->cost, now));
		}
		item++;
	}
}

INLINE_CALLEES void penstock_take_batch(struct penstock_limiter *limiter, const struct penstock_item *items,
                                        size_t count, struct penstock_decision *decisions)
{
	const struct moment now = clock_now(&limiter->clock);
	const enum variant variant = current_variant(limiter->keyed);
	for (size_t first = 0; first < count; first += BATCH_KEYS)
		CALL_VARIANT(variant, take_together, limiter, items + first, least(count - first, BATCH_KEYS), now,
		             decisions + first);
}
