/* What a rule has beside a rate, or in place of one: `concurrency`, `breaker`, `refund`, `reset_on` and
 * `block_for`.
 *
 * A rule with no rate has limits with no algorithm, whose count is the number of permits, or else unlimited. */
#pragma once

#include "penstock/protection.h"
#include "penstock/store.h"
#include "rules/config/statuses.h"

#define GUARD_SETTING_NAMES                                                                                            \
	"concurrency", "queue", "min_concurrency", "max_concurrency", "lease", "breaker", "refund", "reset_on",        \
	        "block_for"

struct rule;

/* `block_for` is kept as a second limit of one request in that time. A key is locked out while it has used that up. */
struct lockout {
	struct penstock_limit limit; /* period_ns is 0 without block_for */
	struct penstock_rule named;  /* the store keeps it under another name than the rule's */
	struct penstock_shared_rule shared;
	size_t own_bytes;

	/* The rule gives back what succeeds, so a charge that stays is a failure. Failures are counted a second time,
	 * by the rule's own limits, once they are final, and the one that uses that count up locks the key out. Without
	 * this, a refusal does. */
	bool counts_failures;
	struct penstock_rule failures_named;
	size_t failures_bytes;
};

struct guard_settings {
	bool has_gate, has_breaker, has_refund, has_reset;
	struct penstock_gate_options gate;
	int64_t max_wait_ns;
	int64_t priority_wait_ns; /* replaces max_wait_ns for a request that has a priority */
	int64_t lease_ns;         /* 0 if permits are never shared */
	struct penstock_breaker_options breaker;
	struct statuses refunded, resetting;
	struct lockout lockout;
};

static inline bool guard_locks_out(const struct guard_settings *guard)
{
	return guard && guard->lockout.limit.period_ns;
}

static inline bool guard_counts_failures(const struct guard_settings *guard)
{
	return guard && guard->lockout.counts_failures;
}

/* Whether the rule's charge depends on the request's status. */
static inline bool guard_needs_status(const struct guard_settings *guard)
{
	return guard && (guard->has_refund || guard->has_reset);
}
