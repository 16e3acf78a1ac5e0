/* What an engine keeps for a rule's guards: its concurrency gate, its breaker and its lockouts. Private to
 * src/rules. */
#pragma once

#include "core/resilience/gate.h"
#include "rules/config/guard.h"

struct breaker_watch {
	penstock_breaker_watcher *watcher;
	void *context;
};

/* Each pointer is NULL unless the rule has that guard. */
struct guard_state {
	struct penstock_gate *gate;
	bool shares_permits;
	struct penstock_breaker *breaker;
	/* The keys that are locked out. If a store keeps those, this has the keys that were recently reported to it. */
	struct keyed_limiter *lockouts;
};

struct rule_state;

/* The steps of a reload (see reload.h). `inherit` shares what can go on under the new settings, or everything if `rule`
 * is NULL. `open` creates the rest, and returns 0 or -errno. `take_over` puts the new settings in force. */
void ps_guard_inherit(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state,
                      const struct rule_state *old);
int ps_guard_open(struct penstock_engine *engine, const struct rule *rule);
void ps_guard_take_over(const struct rule *rule, const struct guard_state *state, const struct guard_state *old);
