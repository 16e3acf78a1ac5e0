/* All that an engine keeps under one rule's name. It points to nothing in a rule set but calendars, so it can outlast
 * the rule: a name that has left the file keeps its state for as long as any of it is live. Private to src/rules. */
#pragma once

#include "core/resilience/gate.h"
#include "rules/engine/rule_limiter.h"

enum component {
	COMPONENT_QUEUES,
	COMPONENT_HOT_KEYS,
	COMPONENT_ROOM,
	COMPONENT_COUNTERS,
	COMPONENT_GATE,
	COMPONENT_BREAKER,
	COMPONENT_REPORTED_LOCKOUTS,
	COMPONENT_COUNT,
};

/* Each pointer is NULL unless the rule has that guard. */
struct guard_state {
	struct penstock_gate *gate;
	bool shares_permits;
	struct penstock_breaker *breaker;
	/* The keys that are locked out. If a store keeps those, this has the keys that were recently reported to it. */
	struct keyed_limiter *lockouts;
	struct penstock_shared_rule failures_in_store; /* if the rule counts failures */
};

struct rule_state {
	/* That of LIMITER_MAIN; NULL if a store decides the rule, or all its limits are 0 or unlimited. */
	struct keyed_limiter *keyed_limiter;
	bool is_simple; /* no overrides, uncounted limits or former scope: the fast plan applies */
	bool is_plain;  /* it is simple, and every request gets the same limit, so the plan can take a shortcut */
	struct hot_keys *hot_keys; /* NULL if the rule has no key */
	struct room *room;         /* or NULL */
	struct queues *queues;     /* NULL unless its rate can make requests wait */
	struct guard_state guard;
	struct verdict_counters *counters;
	struct ref *refs[COMPONENT_COUNT]; /* for the components above, which the next engine shares */

	char *name;
	struct rule_limiter *limiters[LIMITER_KINDS]; /* each may be NULL */
	uint64_t journal_names[LIMITER_KINDS];
	unsigned needed;             /* a bit for each kind of limiter that the rule uses */
	struct key *overridden_keys; /* sorted: those in LIMITER_KEY_OVERRIDES at the latest reload */
	size_t overridden_count;
	uint64_t queue_signature; /* the algorithm, unit and scope that `queues` is good for */

	/* While a store decides the rule, store_lifetime_ns is how long its keys last there. Once the rule has left the
	 * store, store_until_ns is the Unix time by which they are gone. */
	int64_t store_lifetime_ns, store_until_ns;

	/* After a change of `scope`, the Unix time until which use under the former scope may count. Otherwise 0. */
	int64_t former_until_ns;
	struct penstock_shared_rule former_rate; /* for reading that use from the store */

	/* For `exact_key: false`, the Unix time until which use may count that was stored under a key as it was sent.
	 * Otherwise 0. Nothing stored says when folding began, so it is reckoned from the start of this process. */
	int64_t unfolded_until_ns;
};

/* Returns: the Unix time by which the rule's keys in the store would be gone if it left the store now; 0 if there are
 * none. */
static inline int64_t state_store_until(const struct rule_state *state, struct moment now)
{
	const int64_t until_ns = later(state->store_until_ns, now.unix_ns + state->store_lifetime_ns);
	return until_ns > now.unix_ns ? until_ns : 0;
}

static inline bool state_needs(const struct rule_state *state, enum limiter_kind kind)
{
	return state->needed >> kind & 1;
}

/* What a rule needs of one kind of limiter. `rule` is NULL if it has left the file. old: the limiter so far, or
 * NULL. */
struct limiter_spec ps_limiter_spec(const struct penstock_engine *engine, const struct rule *rule,
                                    const struct rule_limiter *old, enum limiter_kind kind);

/* Returns: false if memory ran out. */
bool ps_rule_state_name(struct rule_state *state, struct penstock_text name);

/* Update the fields that derive from `limiters` and store_until_ns. `rule` may be NULL. Returns: 0 or -ENOMEM. */
int ps_rule_state_index(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state);

/* Put each key that an operator has overridden under its new limit at once, without waiting for its next request. */
void ps_move_overridden_keys(struct penstock_engine *engine, const struct rule *rule, struct moment now);

bool ps_key_is_overridden(const struct rule_state *state, struct key key);

/* Whether it still remembers anything: keys, permits in use, an open breaker or visitors in line. */
bool ps_rule_state_is_live(const struct rule_state *state, struct moment now);

void ps_rule_state_close(struct rule_state *state);

/* ---- components.c ---- */

/* Share the old state's components that can go on under the rule's new settings. Either rule is NULL if it is not in
 * its file; with no `rule`, those that may still be live are shared. */
void ps_components_share(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state,
                         const struct rule *old_rule, const struct rule_state *old);

/* Create the rest. Returns: 0 or -errno. */
int ps_components_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state);

/* Both take NULL. */
struct ref *ps_ref_acquire(struct ref *ref);
void ps_ref_release(struct ref *ref);
