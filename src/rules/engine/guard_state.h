/* What an engine and its callers keep for guarded rules. */
#pragma once

#include "core/resilience/gate.h"
#include "rules/config/guard.h"

struct breaker_watch {
	penstock_breaker_watcher *watcher;
	void *context;
};

/* Each part is NULL unless the rule has it. */
struct guard_state {
	struct penstock_gate *gate;
	bool shares_permits;
	struct penstock_breaker *breaker;
	/* The keys that are locked out; if a store keeps those, the keys that it was lately told to lock out. */
	struct keyed_limiter *lockouts;
};

struct rule_state;

/* The steps of rules/engine/reload.h: share what can go on under the new settings, or all if `rule` is NULL; make
 * the rest, which returns 0 or -errno; and put those settings in force. */
void ps_guard_inherit(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state,
                      const struct rule_state *old);
int ps_guard_open(struct penstock_engine *engine, const struct rule *rule);
void ps_guard_take_over(const struct rule *rule, const struct guard_state *state, const struct guard_state *old);
