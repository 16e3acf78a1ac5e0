/* A keyed limiter that belongs to a rule's name, together with its limits. It passes from engine to engine in a reload.
 * When no rule needs it any more, it is kept until its keys have expired. Private to src/rules. */
#pragma once

#include "rules/engine/migration.h"

/* A rule has up to one limiter of each kind. They are saved in this order, so a key that moves from the main one during
 * a save is not missed. */
enum limiter_kind {
	LIMITER_MAIN,
	/* Keys that an operator has given a limit, from then until they expire. Those limits may need larger slots, and
	 * keeping them here saves rebuilding the main table. */
	LIMITER_KEY_OVERRIDES,
	LIMITER_SEPARATE, /* see override_counts_apart */
	LIMITER_FAILURES, /* see struct lockout */
	LIMITER_LOCKOUTS,
	LIMITER_KINDS,
};

/* What follows the rule's name in the state file and the journal. No rule's name has a space. */
extern const char *const ps_rule_limiter_suffixes[LIMITER_KINDS];

struct rule_limiter {
	atomic_size_t references;
	struct keyed_limiter *keyed_limiter;
	/* Its own copy, indexed like the rule's limits. A limit of 0 or unlimited is replaced by one that keeps what
	 * its keys had used. */
	struct limit_set limit_set;
	struct penstock_rules *calendars; /* a reference to the rule set that owns the limits' calendars, or NULL */
	struct rule_limiter *successor;   /* the one that took its keys when the algorithm or decimals changed */
};

/* What a rule needs of a limiter. */
struct limiter_spec {
	struct limit_set limit_set; /* its count is 0 if the rule needs no limiter of this kind */
	struct penstock_rules *rules;
	size_t own_bytes;
	struct budget *shared;
	bool evict;
	bool has_own_limits; /* as in struct keyed_limiter_options */
};

/* A limiter's change to a rule's new limits. Start zeroed, and end it whether or not it succeeded. */
struct limiter_change {
	struct rule_limiter *old, *limiter; /* the same if the old table can be kept */
	struct penstock_rules *rules;
	struct limit_set limit_set; /* the new limits, unless `limiter` has them already */
	const uint32_t *index_map;
	struct arena arena;
};

/* Takes over the keyed limiter, even if it fails. Returns: NULL if memory ran out. */
struct rule_limiter *ps_rule_limiter_new(struct keyed_limiter *keyed_limiter, const struct limit_set *limit_set);

/* Takes NULL. */
void ps_rule_limiter_release(struct rule_limiter *limiter);

/* Copy up to `room` of its live keys, and set *count. Returns: false if memory ran out. */
bool ps_rule_limiter_list_keys(const struct rule_limiter *limiter, struct key *keys, size_t room, size_t *count,
                               struct moment now);

/* Whether any key is live. */
bool ps_rule_limiter_has_keys(const struct rule_limiter *limiter, struct moment now);

/* The steps of a change. `old` may be NULL, and other threads may use it during `begin`, which sets change->limiter to
 * a reference for the caller, or NULL. Only `commit` alters what is admitted, and it cannot fail.
 * Returns: 0, -ENOSPC or -ENOMEM. */
int ps_rule_limiter_begin_change(struct limiter_change *change, struct rule_limiter *old,
                                 const struct limiter_spec *spec, struct moment now);
int ps_rule_limiter_copy_keys(const struct limiter_change *change, struct moment now);
void ps_rule_limiter_commit_change(struct limiter_change *change, struct moment now);
void ps_rule_limiter_end_change(struct limiter_change *change);

/* Set its memory as the spec says. A limiter that no rule needs keeps only what its keys take, out of spec->shared. */
void ps_rule_limiter_allot(const struct rule_limiter *limiter, const struct limiter_spec *spec);

/* Point a charge that was planned before a reload at the limiter and limit that have its key now. `limit` is the one
 * that it was planned with, or NULL for the rule's own. Returns: `amount`, in that limiter's unit. */
uint64_t ps_rule_limiter_redirect(const struct rule_limiter *limiter, const struct penstock_limit *limit,
                                  uint64_t amount, struct charge *charge);
