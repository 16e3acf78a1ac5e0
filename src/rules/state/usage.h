/* What the keys of a rule have used: a ledger, and the limits that it counts by. It belongs to the rule's name and not
 * to a rule set, so it passes from engine to engine. While no rule in force needs it, it is kept until it is empty. */
#pragma once

#include "rules/state/carry.h"

/* Keys are saved in this order, so one that moves on meanwhile is not missed. */
enum usage_kind {
	USAGE_MAIN,
	/* Keys that an operator has given a limit, from then until they expire. Those limits may need larger slots, and
	 * so the main ledger need not be rebuilt for them. */
	USAGE_PINNED,
	USAGE_APART, /* see override_counts_apart */
	USAGE_LOCKOUTS,
	USAGE_KINDS,
};

/* What follows the rule's name in the state file and the journal. No rule's name has a space. */
extern const char *const ps_usage_suffixes[USAGE_KINDS];

struct usage {
	atomic_size_t references;
	struct ledger *ledger;
	/* Its own copy, with the indexes of the rule's limits. A limit that counts nothing is replaced by one that
	 * keeps what its keys had used. */
	struct ledger_terms terms;
	struct penstock_rules *calendars; /* a reference to the set that they are in, or NULL */
	struct usage *successor;          /* which has its keys, since the algorithm or the decimals changed */
};

/* What a rule needs of a usage. */
struct usage_need {
	struct ledger_terms terms; /* the rule's. Their count is 0 if it needs none */
	struct penstock_rules *rules;
	size_t own_bytes;
	struct budget *shared;
	bool evict;
};

/* A usage on its way to a rule's new limits. Start zeroed, and end it whatever came of it. */
struct usage_change {
	struct usage *old, *usage; /* they are one if the ledger goes on */
	struct usage_need need;
	struct ledger_terms terms; /* those to come, unless the usage has them already */
	const uint32_t *successors;
	struct arena arena;
};

/* Takes over the ledger, even if it fails. Returns: NULL if memory ran out. */
struct usage *ps_usage_new(struct ledger *ledger, const struct ledger_terms *terms);

/* Both take NULL. */
struct usage *ps_usage_share(struct usage *usage);
void ps_usage_release(struct usage *usage);

/* Whether any key is live. */
bool ps_usage_has_keys(const struct usage *usage, struct moment now);

/* The three steps of a change. `old` may be NULL, and others may use it during the first. Only the last alters what it
 * admits, and that one cannot fail. The first sets *usage to a new reference, or NULL.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_usage_begin_change(struct usage_change *change, struct usage *old, struct usage_need need, struct moment now,
                          struct usage **usage);
int ps_usage_copy_keys(const struct usage_change *change, struct moment now);
void ps_usage_commit_change(struct usage_change *change, struct moment now);
void ps_usage_end_change(struct usage_change *change);

/* Give it the memory of `need`. One that no rule needs keeps only what its keys take, out of need->shared. */
void ps_usage_allot(const struct usage *usage, const struct usage_need *need);

/* Aim a charge that was planned under an earlier version of the rule at where its key is counted now. `limit` is the
 * one that it was planned with, or NULL for the rule's own. Returns: `amount`, in the unit that is counted there. */
uint64_t ps_usage_redirect(const struct usage *usage, const struct penstock_limit *limit, uint64_t amount,
                           struct charge *charge);
