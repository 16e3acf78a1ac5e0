/* How the keys of a ledger come under other limits. */
#pragma once

#include "core/limiter/keyed_limiter.h"
#include "rules/config/rule.h"

/* The limits that a ledger has, or is to have. */
struct limit_set {
	const struct penstock_limit *limits;
	size_t count;
	unsigned decimals;
};

static inline bool limit_sets_are_compatible(const struct limit_set *old, const struct limit_set *limit_set)
{
	return old->limits->algorithm == limit_set->limits->algorithm && old->decimals == limit_set->decimals;
}

bool ps_limit_sets_equal(const struct limit_set *old, const struct limit_set *limit_set);

/* An amount in a unit of other decimals, rounded up. */
uint64_t ps_convert_amount(uint64_t amount, unsigned old_decimals, unsigned decimals);

/* For terms that can share a ledger: the index that each old limit's keys get, as ps_keyed_limiter_change takes them.
 * Returns: NULL if memory ran out. */
const uint32_t *ps_map_limit_indexes(const struct limit_set *old, const struct limit_set *limit_set,
                                     struct arena *arena);

/* Returns: the index of the limit with this id, or MAP_NONE. It is quick if that is `guess`. */
uint32_t ps_limit_set_find(const struct limit_set *limit_set, uint64_t id, uint32_t guess);

/* Returns: of the rule's own limit and those that are in only one of the two, the one that forgets last. */
const struct penstock_limit *ps_limit_set_slowest_changed(const struct limit_set *old,
                                                          const struct limit_set *limit_set);

/* Returns: the longest of the limits' lifetimes. */
int64_t ps_limit_set_lifetime_ns(const struct limit_set *limit_set);

/* Returns: of the limits that count, the one that forgets last; NULL if none counts. */
const struct penstock_limit *ps_limit_set_slowest(const struct limit_set *limit_set);

/* For those that cannot: what each key has used is charged, as of now, to a new ledger.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_migrate_keys(struct keyed_limiter *from, const struct limit_set *old, struct keyed_limiter *to,
                    const struct limit_set *limit_set, struct moment now);
