/* How the keys of a ledger come under other limits. */
#ifndef PENSTOCK_RULES_STATE_CARRY_H
#define PENSTOCK_RULES_STATE_CARRY_H

#include "core/ledger.h"
#include "rules/rule.h"

/* The limits that a ledger has, or is to have. */
struct ledger_terms {
	const struct penstock_limit *limits;
	size_t count;
	unsigned decimals;
};

static inline struct ledger_terms terms_of(const struct rule *rule)
{
	return (struct ledger_terms){ rule->limits, rule->limit_count, rule->public.decimals };
}

static inline bool terms_share_a_ledger(const struct ledger_terms *old, const struct ledger_terms *terms)
{
	return old->limits->algorithm == terms->limits->algorithm && old->decimals == terms->decimals;
}

bool ps_terms_equal(const struct ledger_terms *old, const struct ledger_terms *terms);

/* An amount in a unit of other decimals, rounded up. */
uint64_t ps_carry_amount(uint64_t amount, unsigned old_decimals, unsigned decimals);

/* For terms that can share a ledger. Returns: as ps_ledger_change. */
int ps_carry_in_place(struct ledger *ledger, const struct ledger_terms *old, const struct ledger_terms *terms,
                      struct moment now);

/* For those that cannot: what each key has used is charged, as of now, to a new ledger.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_carry_across(struct ledger *from, const struct ledger_terms *old, struct ledger *to,
                    const struct ledger_terms *terms, struct moment now);

#endif
