#include "rules/engine/migration.h"

#include <errno.h>
#include <stdlib.h>

#include "core/limiter/export.h"
#include "rules/engine/limit_words.h"

bool ps_limit_sets_equal(const struct limit_set *old, const struct limit_set *limit_set)
{
	for (size_t i = 0; old->count == limit_set->count && i < old->count; i++) {
		const struct limit_words first = words_of_limit(&old->limits[i]),
		                         second = words_of_limit(&limit_set->limits[i]);
		if (memcmp(&first, &second, sizeof(first)) != 0 ||
		    !ps_calendar_equal(old->limits[i].calendar, limit_set->limits[i].calendar))
			return false;
	}
	return old->count == limit_set->count;
}

/* Map each limit's words to its index. The first limit, the rule's own, is left out. */
static struct map index_limits(const struct limit_set *limit_set, struct arena *arena)
{
	struct map indexes = { 0 };
	for (uint32_t i = 1; i < limit_set->count; i++) {
		const struct limit_words words = words_of_limit(&limit_set->limits[i]);
		ps_map_add(&indexes, arena, BYTES_OF(words), i);
	}
	return indexes;
}

static uint32_t find_limit(const struct map *indexes, const struct penstock_limit *limit)
{
	const struct limit_words words = words_of_limit(limit);
	return ps_map_get(indexes, BYTES_OF(words));
}

/* A window forgets by its period, and a bucket by its rate. */
static bool forgets_later(const struct penstock_limit *limit, const struct penstock_limit *other)
{
	if (limit->algorithm == PENSTOCK_SLIDING_WINDOW || limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return limit->period_ns > other->period_ns;
	return compare_rates(limit->count, limit->period_ns, other->count, other->period_ns) < 0;
}

/* A stored key is only a hash, so its new limit is not known until its next request. Until then, a key whose limit is
 * gone gets the slowest one that it could have been given, so that nothing is forgiven early. */
const uint32_t *ps_map_limit_indexes(const struct limit_set *old, const struct limit_set *limit_set,
                                     struct arena *arena)
{
	const struct map before = index_limits(old, arena), after = index_limits(limit_set, arena);
	uint32_t slowest = 0;
	for (uint32_t i = 1; i < limit_set->count; i++)
		if (find_limit(&before, &limit_set->limits[i]) == MAP_NONE &&
		    forgets_later(&limit_set->limits[i], &limit_set->limits[slowest]))
			slowest = i;
	uint32_t *index_map = ps_arena_zeroed(arena, old->count, sizeof(*index_map));
	for (size_t i = 1; index_map && i < old->count; i++) {
		const uint32_t same = find_limit(&after, &old->limits[i]);
		index_map[i] = same == MAP_NONE ? slowest : same;
	}
	return arena->exhausted ? NULL : index_map;
}

uint32_t ps_limit_set_find(const struct limit_set *limit_set, uint64_t id, uint32_t guess)
{
	if (guess < limit_set->count && limit_id(&limit_set->limits[guess]) == id)
		return guess;
	for (uint32_t i = 0; i < limit_set->count; i++)
		if (limit_id(&limit_set->limits[i]) == id)
			return i;
	return MAP_NONE;
}

int64_t ps_limit_set_lifetime_ns(const struct limit_set *limit_set)
{
	int64_t longest_ns = 0;
	for (size_t i = 0; i < limit_set->count; i++)
		longest_ns = later(longest_ns, limit_lifetime_ns(&limit_set->limits[i]));
	return longest_ns;
}

/* Returns: the limit that forgets last among `slowest`, which may be NULL, and those from `first` on that are not in
 * `excluded`. */
static const struct penstock_limit *slowest_of(const struct limit_set *limit_set, size_t first,
                                               const struct map *excluded, const struct penstock_limit *slowest)
{
	for (size_t i = first; i < limit_set->count; i++) {
		const struct penstock_limit *limit = &limit_set->limits[i];
		if (limit_counts(limit) && find_limit(excluded, limit) == MAP_NONE &&
		    (!slowest || forgets_later(limit, slowest)))
			slowest = limit;
	}
	return slowest;
}

const struct penstock_limit *ps_limit_set_slowest(const struct limit_set *limit_set)
{
	return slowest_of(limit_set, 0, &(struct map){ 0 }, NULL);
}

const struct penstock_limit *ps_limit_set_slowest_changed(const struct limit_set *old,
                                                          const struct limit_set *limit_set)
{
	struct arena arena = { 0 };
	const struct map before = index_limits(old, &arena), after = index_limits(limit_set, &arena);
	const struct penstock_limit *slowest = limit_counts(limit_set->limits) ? limit_set->limits : NULL;
	slowest = slowest_of(old, 1, &after, slowest);
	slowest = slowest_of(limit_set, 1, &before, slowest);
	ps_arena_free(&arena);
	return slowest ? slowest : ps_limit_set_slowest(limit_set);
}

struct migration {
	struct key_export export;
	struct arena arena;
	struct charge *charges; /* one for each key of the latest batch */
	size_t count;
};

static void collect_charge(struct key_export *export, const struct saved_key *saved)
{
	struct migration *migration = (struct migration *)export;
	struct charge *charge = ARENA_APPEND(&migration->arena, migration->charges, migration->count);
	if (charge)
		*charge = (struct charge){ .key = saved->key, .limit_index = saved->limit_index };
}

uint64_t ps_convert_amount(uint64_t amount, unsigned old_decimals, unsigned decimals)
{
	const uint128 unit = ps_power_of_ten(old_decimals);
	return (uint64_t)wide_least(((uint128)amount * ps_power_of_ten(decimals) + unit - 1) / unit,
	                            PENSTOCK_COUNT_MAX);
}

/* Between totals, a restock that is above the use carries over too. It is rounded down. */
static int migrate_key(struct keyed_limiter *from, const struct limit_set *old, struct charge *charge,
                       const struct limit_set *limit_set, struct moment now)
{
	const uint64_t credit =
	        limit_set->limits->algorithm == PENSTOCK_TOTAL ? ps_keyed_limiter_credit(from, charge->key) : 0;
	if (!credit) {
		const uint64_t used = ps_keyed_limiter_used(from, charge->key, now);
		return ps_keyed_limiter_settle(charge, ps_convert_amount(used, old->decimals, limit_set->decimals),
		                               now);
	}
	const uint128 scaled = (uint128)credit * ps_power_of_ten(limit_set->decimals) / ps_power_of_ten(old->decimals);
	charge->cost = (uint64_t)wide_least(scaled, PENSTOCK_COUNT_MAX);
	return ps_keyed_limiter_adjust(charge, PENSTOCK_TOP_UP, 0, now);
}

int ps_migrate_keys(struct keyed_limiter *from, const struct limit_set *old, struct keyed_limiter *to,
                    const struct limit_set *limit_set, struct moment now)
{
	struct migration *migration = calloc(1, sizeof(*migration));
	if (!migration)
		return -ENOMEM;
	migration->export.take = collect_charge;
	ps_keyed_limiter_preallocate(to, ps_keyed_limiter_usage(from).keys);
	struct arena arena = { 0 };
	const uint32_t *index_map = ps_map_limit_indexes(old, limit_set, &arena);
	int status = index_map ? 0 : -ENOMEM;
	for (bool more = true; more && !status;) {
		arena_clear(&migration->arena);
		migration->charges = NULL;
		migration->count = 0;
		more = ps_keyed_limiter_export(from, &migration->export, now);
		status = migration->arena.exhausted ? -ENOMEM : 0;
		for (struct charge *charge = migration->charges; !status && migration->count;
		     migration->count--, charge++) {
			charge->keyed_limiter = to;
			charge->limit_index = index_map[charge->limit_index];
			status = migrate_key(from, old, charge, limit_set, now);
		}
	}
	ps_arena_free(&arena);
	ps_arena_free(&migration->arena);
	free(migration);
	return status;
}
