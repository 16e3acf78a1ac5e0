/* What a rule has beside a rate, or in place of one: `concurrency`, `breaker`, `refund` and `block_for`.
 *
 * A rule with no rate has limits with no algorithm, whose count is the number of permits, or else unlimited. */
#pragma once

#include "penstock/protection.h"
#include "penstock/store.h"
#include "rules/config/statuses.h"

#define GUARD_SETTING_NAMES                                                                                            \
	"concurrency", "queue", "min_concurrency", "max_concurrency", "lease", "breaker", "refund", "block_for"

struct rule;

/* A key that is locked out has used up a limit of its own: one request per block_for, from the first. */
struct lockout {
	struct penstock_limit limit; /* period_ns is 0 without block_for */
	struct penstock_rule named;  /* the store keeps it under another name than the rule's */
	struct penstock_shared_rule shared;
	size_t own_bytes;
};

struct guard_settings {
	bool has_gate, has_breaker, has_refund;
	struct penstock_gate_options gate;
	int64_t max_wait_ns;
	int64_t priority_wait_ns; /* in its place, for a request that has a priority */
	int64_t lease_ns;         /* 0 if permits are never shared */
	struct penstock_breaker_options breaker;
	struct statuses refunded;
	struct lockout lockout;
};

static inline bool guard_locks_out(const struct guard_settings *guard)
{
	return guard && guard->lockout.limit.period_ns;
}

/* Before the rule's limits are read. It sets rule->guard if the rule has any of these settings. */
bool ps_guard_read(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error);

/* The limit of a rule with no rate: its own if `entry` is NULL, else that of an override or a tier. */
bool ps_guard_read_limit(const struct rule *rule, const struct yaml_node *entry, struct penstock_limit *limit,
                         struct penstock_error *error);

/* After the rest of the rule has been read. */
bool ps_guard_read_sharing(struct penstock_rules *rules, struct rule *rule, struct penstock_error *error);
