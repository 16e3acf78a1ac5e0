/* How the keys of a ledger come under other limits. */
#pragma once

#include "core/ledger.h"
#include "rules/rule.h"

/* The limits that a ledger has, or is to have. */
struct ledger_terms {
	const struct penstock_limit *limits;
	size_t count;
	unsigned decimals;
};

static inline bool terms_share_a_ledger(const struct ledger_terms *old, const struct ledger_terms *terms)
{
	return old->limits->algorithm == terms->limits->algorithm && old->decimals == terms->decimals;
}

bool ps_terms_equal(const struct ledger_terms *old, const struct ledger_terms *terms);

/* An amount in a unit of other decimals, rounded up. */
uint64_t ps_carry_amount(uint64_t amount, unsigned old_decimals, unsigned decimals);

/* For terms that can share a ledger: the index that each old limit's keys get, as ps_ledger_change takes them.
 * Returns: NULL if memory ran out. */
const uint32_t *ps_carry_successors(const struct ledger_terms *old, const struct ledger_terms *terms,
                                    struct arena *arena);

/* Returns: the index of the limit with this id, or MAP_NONE. It is quick if that is `guess`. */
uint32_t ps_terms_find(const struct ledger_terms *terms, uint64_t id, uint32_t guess);

/* Returns: of the rule's own limit and those that are in only one of the two, the one that forgets last. */
const struct penstock_limit *ps_terms_slowest_changed(const struct ledger_terms *old, const struct ledger_terms *terms);

/* Returns: the longest of the limits' lifetimes. */
int64_t ps_terms_lifetime_ns(const struct ledger_terms *terms);

/* Returns: of the limits that count, the one that forgets last; NULL if none counts. */
const struct penstock_limit *ps_terms_slowest(const struct ledger_terms *terms);

/* For those that cannot: what each key has used is charged, as of now, to a new ledger.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_carry_across(struct ledger *from, const struct ledger_terms *old, struct ledger *to,
                    const struct ledger_terms *terms, struct moment now);
