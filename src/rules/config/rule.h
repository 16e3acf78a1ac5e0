/* A rule set in typed form, as the engine sees it. It never changes once an engine uses it, so threads share it. */
#pragma once

#include <stdatomic.h>

#include "penstock/store.h"
#include "rules/config/guard.h"
#include "rules/config/refusal.h"
#include "rules/match/matcher.h"
#include "rules/time/schedule.h"
#include "util/arithmetic.h"

#define KEY_ATTRIBUTES_MAX 16
#define TOTAL_LIFETIME_NS (36525 * PENSTOCK_DAY) /* stands for ever, and can be added to any time */

enum missing_key {
	MISSING_KEY_SHARE,
	MISSING_KEY_REFUSE,
	MISSING_KEY_SKIP,
};

/* Overrides or tiers: the limits that values of one attribute get. */
struct limit_table {
	uint32_t attribute;
	struct term_index terms;
	uint32_t *limits; /* for each term, an index into rule.limits */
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
	uint32_t selector;
	const struct schedule *active; /* NULL: always */
	unsigned needs;                /* as from penstock_request_needs */

	uint32_t *key;  /* attribute numbers */
	bool exact_key; /* `exact_key: true`: no attribute is folded */
	bool folds_key; /* `exact_key: false`, written out: every attribute is */
	unsigned ipv6_prefix;
	enum missing_key missing_key;

	uint32_t cost_attribute; /* or NO_ATTRIBUTE */
	uint64_t fixed_cost;     /* or 0. With neither, the cost is the request's */
	uint64_t unit_cost;      /* a request's cost of 1 in the rule's smallest unit; 0 if it has a `cost` */

	uint32_t idempotency_attribute; /* or NO_ATTRIBUTE */

	bool has_rate;
	bool is_hard_cap;              /* it has a total, a period of an hour or more, or a cost from an attribute */
	struct guard_settings *guard;  /* or NULL */
	struct penstock_limit *limits; /* the rule's own comes first */
	size_t limit_count;
	size_t file_limit_count;    /* the limits after these are an operator's overrides */
	int64_t *inherits_until_ns; /* per override: until this Unix time, earlier use may still count */
	uint32_t default_limit;     /* 0, or the index of the override that replaces the rule's own limit */
	struct limit_table *overrides, *tiers;
	const struct own_limit_settings *own_limit; /* NULL without `limit_from` and `billing_date` */
	struct key_override *key_overrides;
	size_t key_override_count;
	struct map key_override_limits;               /* the index of each one's limit, by key */
	const struct key_secret *key_override_secret; /* NULL unless some name their key by its hash */
	const struct standing_limits *standing;       /* NULL unless it has had a standing override */
	struct line_controls *line_controls;          /* NULL unless an operator has given its room a state */
	struct priority *priorities;                  /* highest first */
	size_t priority_count;
	struct zone *zone;

	bool evict;
	size_t own_bytes;        /* the part of `memory` that is reserved for this rule */
	bool uses_common_memory; /* it may also draw on penstock_rules.common_bytes */
	size_t hot_key_sets;     /* 0 for a rule with no key */

	bool is_shared; /* the store decides it, if the engine has one */
	struct penstock_shared_rule shared;
	const struct refusal *refusal;
	struct room_settings *room; /* or NULL */
};

struct penstock_rules {
	atomic_size_t references;
	struct penstock_rules *base; /* for a set with overrides: it owns all that is not in `arena`; else NULL */
	struct yaml_document *redis_section; /* or NULL: see ps_rules_kept_root */
	bool has_redis;                      /* the file has a `redis` section */
	struct arena arena;
	struct matcher *matcher;
	struct matcher *prefilter; /* finds the rules that read body.* or jwt.*; NULL if none does */
	struct rule *rules;
	size_t count;
	size_t keyed_count;
	size_t *pass_rooms; /* the indexes of the enforced rules whose room has `pass` */
	size_t pass_room_count;
	bool has_operator_limits; /* so a rule may need a second, hidden part in a request */
	bool refuses_unmatched;
	size_t memory_bytes;
	size_t common_bytes; /* the part of `memory` that is not reserved for one rule */
	size_t store_bytes;  /* the part of that which goes to the store, if there is one */
};

static inline const struct rule *rule_of(const struct penstock_rule *rule)
{
	return (const struct rule *)rule;
}

/* The part of a request's wait that one rule caused: its rate's delay, or the time spent queueing for permits. */
static inline int64_t outcome_wait_ns(const struct penstock_outcome *outcome, const struct penstock_answer *answer)
{
	const struct guard_settings *guard = rule_of(outcome->rule)->guard;
	if (!guard || !guard->has_gate || outcome->rule->shadow)
		return outcome->decision.wait_ns;
	int64_t wait_ns = answer->queued_ns;
	for (size_t i = 0; !answer->wait_ns && wait_ns > 0 && i < answer->outcome_count; i++)
		wait_ns -= answer->outcomes[i].rule->shadow ? 0 : answer->outcomes[i].decision.wait_ns;
	return later(wait_ns, 0);
}

/* How a key's attribute of this kind is normalised. `exact_key: false` folds those that are otherwise kept as sent. */
static inline enum attribute_kind key_kind(const struct rule *rule, enum attribute_kind kind)
{
	const bool is_kept = kind == ATTRIBUTE_PLAIN || kind == ATTRIBUTE_COOKIE_HEADER || kind == ATTRIBUTE_COOKIE ||
	                     kind == ATTRIBUTE_JWT;
	return rule->folds_key && is_kept ? ATTRIBUTE_PARAM : kind;
}

/* The limit of a key that has none of its own. */
static inline const struct penstock_limit *rule_limit(const struct rule *rule)
{
	return &rule->limits[rule->default_limit];
}

/* Whether a rate's verdict depends on what the key has used. If not, the key is left as it is. */
static inline bool limit_counts(const struct penstock_limit *limit)
{
	return (limit->count || limit->algorithm == PENSTOCK_TOTAL) && limit->count != PENSTOCK_UNLIMITED;
}

/* Whether a key may have a limit that is not in the rule's list: see own_limit.h. */
static inline bool rule_has_own_limits(const struct rule *rule)
{
	return rule->own_limit || rule->standing;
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

/* Whether an override would forget use that the file's limit must remember. The override then has a separate count,
 * and the file's limit goes on counting but does not decide. */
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
	return limit->capacity && limit_counts(limit) ? limit->capacity : limit->count;
}

/* Roughly how long a key that has used all of its limit is remembered. */
static inline int64_t limit_lifetime_ns(const struct penstock_limit *limit)
{
	if (!limit_counts(limit))
		return 0;
	if (limit->algorithm == PENSTOCK_TOTAL)
		return TOTAL_LIFETIME_NS;
	if (limit->algorithm == PENSTOCK_FIXED_WINDOW)
		return limit->period_ns + (limit->calendar ? limit->period_ns / 16 : 0);
	const uint128 drain_ns = (uint128)limit_capacity(limit) * (uint64_t)limit->period_ns / limit->count;
	return (int64_t)wide_least(drain_ns, (uint64_t)PENSTOCK_PERIOD_MAX);
}

static inline uint64_t share_of(uint64_t capacity, uint32_t share)
{
	return (uint64_t)((uint128)capacity * share / WHOLE_SHARE);
}

/* Negative, zero or positive, as the first rate is lower, equal or higher. */
static inline int compare_rates(uint64_t count, int64_t period_ns, uint64_t other_count, int64_t other_period_ns)
{
	if (count == PENSTOCK_UNLIMITED || other_count == PENSTOCK_UNLIMITED)
		return (count == PENSTOCK_UNLIMITED) - (other_count == PENSTOCK_UNLIMITED);
	const uint128 first = (uint128)count * (uint64_t)other_period_ns;
	const uint128 second = (uint128)other_count * (uint64_t)period_ns;
	return (first > second) - (first < second);
}
