/* A rule set as the engine sees it. */
#pragma once

#include <stdatomic.h>

#include "penstock/store.h"
#include "rules/config/guard.h"
#include "rules/config/refusal.h"
#include "rules/match/matcher.h"
#include "rules/time/schedule.h"

#define KEY_ATTRIBUTES_MAX 16
#define WHOLE_SHARE 1000000 /* shares are counted in millionths */

enum missing_key {
	MISSING_KEY_SHARE,
	MISSING_KEY_REFUSE,
	MISSING_KEY_SKIP,
};

/* Overrides or tiers: the limits that values of one attribute get. */
struct limit_table {
	uint32_t attribute;
	struct term_index terms;
	uint32_t *limits; /* indexes, by term */
};

/* A limit that an operator has given one key. */
struct key_override {
	struct penstock_text key; /* empty if only its hash is known */
	uint32_t limit_index;
};

struct priority {
	uint32_t selector;
	uint32_t share;
};

struct rule { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by topic, and there are few */
	struct penstock_rule public;
	const struct yaml_node *node;
	uint32_t selector;
	const struct schedule *active; /* NULL: always */
	unsigned needs;                /* as from penstock_request_needs */

	uint32_t *key; /* attributes */
	bool exact_key;
	unsigned ipv6_prefix;
	enum missing_key missing_key;

	uint32_t cost_attribute; /* or NO_ATTRIBUTE */
	uint64_t fixed_cost;     /* or 0. With neither, the cost is the request's */
	uint64_t unit_cost;      /* a cost of 1 in its smallest unit, if the cost is the request's; else 0 */

	bool has_rate;
	struct guard_settings *guard;  /* or NULL */
	struct penstock_limit *limits; /* the rule's own comes first */
	size_t limit_count;
	size_t file_limit_count;    /* those after these are an operator's */
	int64_t *inherits_until_ns; /* for each of those, a Unix time: see decision/override_start.c */
	uint32_t default_limit;     /* the index of the one that stands in for the rule's own */
	struct limit_table *overrides, *tiers;
	struct key_override *key_overrides;
	size_t key_override_count;
	struct map key_override_limits;               /* their limit indexes, by key */
	const struct key_secret *key_override_secret; /* NULL unless some are pinned by a hash of their key */
	struct priority *priorities;                  /* highest first */
	size_t priority_count;
	struct zone *zone;

	bool evict;
	size_t own_bytes;        /* of `memory` */
	bool uses_common_memory; /* for the rest of it */
	size_t hot_key_sets;     /* 0 for a rule with no key */

	bool is_shared; /* if there is a store */
	struct penstock_shared_rule shared;
	const struct refusal *refusal;
	const struct room_settings *room; /* or NULL */
};

struct penstock_rules {
	atomic_size_t references;
	struct penstock_rules *base; /* or NULL. If set, all is borrowed from it but what is in `arena` */
	struct yaml_document *document;
	struct arena arena;
	struct matcher *matcher;
	struct matcher *prefilter; /* of the rules that read body.* or jwt.*; NULL if none does */
	struct rule *rules;
	size_t count;
	size_t keyed_count;
	bool has_operator_limits;
	size_t memory_bytes;
	size_t common_bytes; /* what rules compete for */
};

static inline const struct rule *rule_of(const struct penstock_rule *rule)
{
	return (const struct rule *)rule;
}

/* The wait that a rule is behind: its rate's, or else the request's time in the queues for permits. */
static inline int64_t outcome_wait_ns(const struct penstock_outcome *outcome, const struct penstock_answer *answer)
{
	const struct guard_settings *guard = rule_of(outcome->rule)->guard;
	if (!guard || !guard->has_gate || outcome->rule->shadow)
		return outcome->decision.wait_ns;
	int64_t wait_ns = answer->queued_ns;
	for (size_t i = 0; !answer->wait_ns && wait_ns > 0 && i < answer->outcome_count; i++)
		wait_ns -= answer->outcomes[i].rule->shadow ? 0 : answer->outcomes[i].decision.wait_ns;
	return wait_ns > 0 ? wait_ns : 0;
}

/* The limit of a key that has none of its own. */
static inline const struct penstock_limit *rule_limit(const struct rule *rule)
{
	return &rule->limits[rule->default_limit];
}

/* Whether a rate's verdict depends on what the key has used. If not, the key is left as it is. */
static inline bool limit_counts(const struct penstock_limit *limit)
{
	return limit->count && limit->count != PENSTOCK_UNLIMITED;
}

static inline bool limit_can_delay(const struct penstock_limit *limit)
{
	return limit_counts(limit) &&
	       (limit->max_wait_ns > 0 || (limit->algorithm == PENSTOCK_LEAKY_BUCKET && !limit->max_wait_ns));
}

static inline bool rule_can_delay(const struct rule *rule)
{
	for (size_t i = 0; i < rule->limit_count && !rule->public.shadow; i++)
		if (limit_can_delay(&rule->limits[i]))
			return true;
	return false;
}

/* Whether an operator's limit would forget what the file's must remember. It then keeps a count of its own, while the
 * file's limit goes on counting without a say. */
static inline bool override_counts_apart(const struct penstock_limit *override, const struct penstock_limit *file)
{
	return file->algorithm && limit_counts(file) &&
	       (!limit_counts(override) || override->period_ns < file->period_ns);
}

static inline bool rule_is_active(const struct rule *rule, int64_t unix_ns)
{
	return !rule->active || ps_schedule_is_active(rule->active, unix_ns);
}

/* The largest cost that a limit can hold. */
static inline uint64_t limit_capacity(const struct penstock_limit *limit)
{
	return limit->capacity && limit->count && limit->count != PENSTOCK_UNLIMITED ? limit->capacity : limit->count;
}

/* Roughly how long a key that has used all of its limit is remembered. */
static inline int64_t limit_lifetime_ns(const struct penstock_limit *limit)
{
	if (!limit_counts(limit))
		return 0;
	const unsigned __int128 drain_ns =
	        (unsigned __int128)limit_capacity(limit) * (uint64_t)limit->period_ns / limit->count;
	const int64_t calendar_slack_ns = limit->calendar ? limit->period_ns / 16 : 0;
	return (drain_ns < (uint64_t)PENSTOCK_PERIOD_MAX ? (int64_t)drain_ns : PENSTOCK_PERIOD_MAX) + calendar_slack_ns;
}

static inline uint64_t share_of(uint64_t capacity, uint32_t share)
{
	return (uint64_t)((unsigned __int128)capacity * share / WHOLE_SHARE);
}

/* Negative, zero or positive, as the first rate is lower, equal or higher. */
static inline int compare_rates(uint64_t count, int64_t period_ns, uint64_t other_count, int64_t other_period_ns)
{
	if (count == PENSTOCK_UNLIMITED || other_count == PENSTOCK_UNLIMITED)
		return (count == PENSTOCK_UNLIMITED) - (other_count == PENSTOCK_UNLIMITED);
	const unsigned __int128 first = (unsigned __int128)count * (uint64_t)other_period_ns;
	const unsigned __int128 second = (unsigned __int128)other_count * (uint64_t)period_ns;
	return (first > second) - (first < second);
}

/* ---- Reading the file. Each returns false with *error set. ---- */

/* rule->node and rule->public.index are set; this reads the rest. */
bool ps_rule_read(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error);

/* An attribute's name, where the rule's key, cost or tier is given. */
bool ps_rule_read_attribute(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *node,
                            uint32_t *attribute, struct penstock_error *error);

/* An amount in the rule's smallest unit. */
bool ps_rule_read_amount(const struct rule *rule, const struct yaml_node *node, uint64_t *units,
                         struct penstock_error *error);

/* The algorithm with its settings, overrides and tiers. */
bool ps_rule_read_limits(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error);

/* One more limit for a rule that has been read, written as under its `overrides`. The rule is left as it is. */
bool ps_rule_read_other_limit(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *entry,
                              struct penstock_limit *limit, struct penstock_error *error);

bool ps_refusal_read(const struct yaml_node *node, struct arena *arena, const struct refusal **refusal,
                     struct penstock_error *error);

/* The bytes of the file that a node names. */
bool ps_refusal_read_file(const struct yaml_node *node, struct arena *arena, struct penstock_text *text,
                          struct penstock_error *error);

/* Divide `memory` among the rules. */
bool ps_rules_plan_memory(struct penstock_rules *rules, struct penstock_error *error);
