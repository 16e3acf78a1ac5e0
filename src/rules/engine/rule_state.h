/* All that an engine keeps under one rule's name. It points to nothing in a rule set but calendars, so it can outlast
 * the rule: a name that has left the file keeps its state for as long as any of it is live. */
#pragma once

#include "rules/engine/guard_state.h"
#include "rules/engine/ref.h"
#include "rules/engine/rule_limiter.h"
#include "util/arithmetic.h"

struct rule_state {
	struct keyed_limiter
	        *keyed_limiter; /* that of LIMITER_MAIN; NULL if a store decides the rule, or no limit of it counts */
	bool is_simple;         /* each key's limit is the file's, and counts in `ledger` or the store alone */
	struct hot_keys *hot_keys; /* NULL if the rule has no key */
	struct room *room;         /* or NULL */
	struct queues *queues;     /* NULL unless its rate can make requests wait */
	struct guard_state guard;
	struct verdict_counters *counters;
	struct ref *refs[COMPONENT_COUNT]; /* of all these: the next engine's rule of this name shares them */

	char *name;
	struct rule_limiter *limiters[LIMITER_KINDS]; /* each may be NULL */
	uint64_t journal_names[LIMITER_KINDS];
	unsigned needed;             /* a bit for each usage that the rule counts in */
	struct key *overridden_keys; /* those that were live in LIMITER_KEY_OVERRIDES when it took over, in order */
	size_t overridden_count;
	uint64_t queue_signature; /* what the places in `queues` were reserved under */

	/* While a store decides the rule, how long its keys last there. Afterwards, the Unix time by which they are
	 * gone. */
	int64_t store_lifetime_ns, store_until_ns;

	/* The Unix time until which what keys used under the rule's other `scope` may count, or 0. */
	int64_t former_until_ns;
	struct penstock_shared_rule former_rate; /* for looking at that in the store */
};

/* Returns: the Unix time by which its keys in the store are gone, were it to leave the store now; 0 if they are. */
static inline int64_t state_store_until(const struct rule_state *state, struct moment now)
{
	const int64_t until_ns = later(state->store_until_ns, now.unix_ns + state->store_lifetime_ns);
	return until_ns > now.unix_ns ? until_ns : 0;
}

static inline bool state_needs(const struct rule_state *state, enum limiter_kind kind)
{
	return state->needed >> kind & 1;
}

/* What a rule, which may be NULL, needs of each usage. old: the one that it follows, or NULL. */
struct limiter_spec ps_limiter_spec(const struct penstock_engine *engine, const struct rule *rule,
                                    const struct rule_limiter *old, enum limiter_kind kind);

/* Make whatever pieces the rule has not inherited, but for its usages. Returns: 0 or -errno. */
int ps_rule_state_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state);

/* Returns: false if memory ran out. */
bool ps_rule_state_name(struct rule_state *state, struct penstock_text name);

/* Whenever its usages or store_until_ns have changed. `rule` may be NULL. Returns: 0 or -ENOMEM. */
int ps_rule_state_index(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state);

/* Give the keys that an operator has named their own limits, without waiting for their next requests. */
void ps_move_overridden_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now);

bool ps_key_is_overridden(const struct rule_state *state, struct key key);

/* Whether anything in it is not as good as new. */
bool ps_rule_state_is_live(const struct rule_state *state, struct moment now);

void ps_rule_state_close(struct rule_state *state);
