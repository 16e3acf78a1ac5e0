/* What the keys of a rule have used: a ledger, and the limits that it counts by. It belongs to the rule's name and not
 * to a rule set, so it passes from engine to engine. While no rule in force needs it, it is kept until it is empty. */
#pragma once

#include "rules/engine/migration.h"

/* Keys are saved in this order, so one that moves on meanwhile is not missed. */
enum limiter_kind {
	LIMITER_MAIN,
	/* Keys that an operator has given a limit, from then until they expire. Those limits may need larger slots, and
	 * so the main ledger need not be rebuilt for them. */
	LIMITER_KEY_OVERRIDES,
	LIMITER_SEPARATE, /* see override_counts_apart */
	LIMITER_LOCKOUTS,
	LIMITER_KINDS,
};

/* What follows the rule's name in the state file and the journal. No rule's name has a space. */
extern const char *const ps_rule_limiter_suffixes[LIMITER_KINDS];

struct rule_limiter {
	atomic_size_t references;
	struct keyed_limiter *keyed_limiter;
	/* Its own copy, with the indexes of the rule's limits. A limit that counts nothing is replaced by one that
	 * keeps what its keys had used. */
	struct limit_set limit_set;
	struct penstock_rules *calendars; /* a reference to the set that they are in, or NULL */
	struct rule_limiter *successor;   /* which has its keys, since the algorithm or the decimals changed */
};

/* What a rule needs of a usage. */
struct limiter_spec {
	struct limit_set limit_set; /* the rule's. Their count is 0 if it needs none */
	struct penstock_rules *rules;
	size_t own_bytes;
	struct budget *shared;
	bool evict;
};

/* A usage on its way to a rule's new limits. Start zeroed, and end it whatever came of it. */
struct limiter_change {
	struct rule_limiter *old, *limiter; /* they are one if the ledger goes on */
	struct limiter_spec spec;
	struct limit_set limit_set; /* those to come, unless the usage has them already */
	const uint32_t *index_map;
	struct arena arena;
};

/* Takes over the ledger, even if it fails. Returns: NULL if memory ran out. */
struct rule_limiter *ps_rule_limiter_new(struct keyed_limiter *keyed_limiter, const struct limit_set *limit_set);

/* Both take NULL. */
struct rule_limiter *ps_rule_limiter_share(struct rule_limiter *limiter);
void ps_rule_limiter_release(struct rule_limiter *limiter);

/* Whether any key is live. */
bool ps_rule_limiter_has_keys(const struct rule_limiter *limiter, struct moment now);

/* The three steps of a change. `old` may be NULL, and others may use it during the first. Only the last alters what it
 * admits, and that one cannot fail. The first sets *usage to a new reference, or NULL.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_rule_limiter_begin_change(struct limiter_change *change, struct rule_limiter *old, struct limiter_spec spec,
                                 struct moment now, struct rule_limiter **limiter);
int ps_rule_limiter_copy_keys(const struct limiter_change *change, struct moment now);
void ps_rule_limiter_commit_change(struct limiter_change *change, struct moment now);
void ps_rule_limiter_end_change(struct limiter_change *change);

/* Give it the memory of `need`. One that no rule needs keeps only what its keys take, out of need->shared. */
void ps_rule_limiter_allot(const struct rule_limiter *limiter, const struct limiter_spec *spec);

/* Aim a charge that was planned under an earlier version of the rule at where its key is counted now. `limit` is the
 * one that it was planned with, or NULL for the rule's own. Returns: `amount`, in the unit that is counted there. */
uint64_t ps_rule_limiter_redirect(const struct rule_limiter *limiter, const struct penstock_limit *limit,
                                  uint64_t amount, struct charge *charge);
