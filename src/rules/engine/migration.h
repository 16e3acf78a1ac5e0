/* Moves the keys of a keyed limiter from one set of limits to another, keeping what each has used. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "rules/config/rule.h"

/* The limits of a keyed limiter: the rule's own first, then those of its overrides and tiers. */
struct limit_set {
	const struct penstock_limit *limits;
	size_t count;
	unsigned decimals;
};

static inline bool limit_sets_are_compatible(const struct limit_set *old, const struct limit_set *limit_set)
{
	return old->limits->algorithm == limit_set->limits->algorithm && old->decimals == limit_set->decimals;
}

static inline bool limit_set_has_calendar(const struct limit_set *limit_set)
{
	for (size_t i = 0; i < limit_set->count; i++)
		if (limit_set->limits[i].calendar)
			return true;
	return false;
}

bool ps_limit_sets_equal(const struct limit_set *old, const struct limit_set *limit_set);

/* Convert an amount to another number of decimals, rounding up. */
uint64_t ps_convert_amount(uint64_t amount, unsigned old_decimals, unsigned decimals);

/* Returns: for each old limit, the index of the new one that its keys get, in the form that ps_keyed_limiter_change
 * takes; NULL if memory ran out. */
const uint32_t *ps_map_limit_indexes(const struct limit_set *old, const struct limit_set *limit_set,
                                     struct arena *arena);

/* Returns: the index of the limit with this id, or MAP_NONE. It is quick if that is `guess`. */
uint32_t ps_limit_set_find(const struct limit_set *limit_set, uint64_t id, uint32_t guess);

/* Returns: the limit that forgets last, among the rule's own and those that are in only one of the two sets. */
const struct penstock_limit *ps_limit_set_slowest_changed(const struct limit_set *old,
                                                          const struct limit_set *limit_set);

/* Returns: the longest of the limits' lifetimes. */
int64_t ps_limit_set_lifetime_ns(const struct limit_set *limit_set);

/* Returns: the limit that forgets last, leaving out 0 and unlimited ones; NULL if there are no others. */
const struct penstock_limit *ps_limit_set_slowest(const struct limit_set *limit_set);

/* For sets that are not compatible: charge what each key has used, as of now, to a new keyed limiter.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_migrate_keys(struct keyed_limiter *from, const struct limit_set *old, struct keyed_limiter *to,
                    const struct limit_set *limit_set, struct moment now);
