#include <errno.h>
#include <stdlib.h>

#include "core/resilience/breaker.h"
#include "rules/engine/internal.h"

#define REPORT_INTERVAL_NS PENSTOCK_SECOND /* a flood on a locked-out key costs the store one write per interval */

/* A breaker with its own copy of the rule's name, since it may outlive the rule set. */
struct named_breaker {
	struct penstock_breaker *breaker;
	const struct breaker_watch *watch;
	char name[];
};

static bool shares_permits(const struct penstock_engine *engine, const struct rule *rule)
{
	return engine->shared && rule->guard->lease_ns;
}

/* ---- Making ---- */

static void free_gate(void *gate)
{
	penstock_gate_free(gate);
}

static int open_gate(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	struct penstock_gate_options options = rule->guard->gate;
	options.clock = engine->clock.custom.monotonic_ns ? &engine->clock.custom : NULL;
	state->guard.shares_permits = shares_permits(engine, rule);
	const int status = penstock_gate_new(&options, &state->guard.gate);
	return status || ps_ref_adopt(&state->refs[COMPONENT_GATE], state->guard.gate, free_gate) ? status : -ENOMEM;
}

static void notify_watcher(void *context, const struct penstock_breaker_change *change)
{
	const struct named_breaker *named = context;
	if (named->watch->watcher)
		named->watch->watcher(named->watch->context, named->name, change);
}

static void free_breaker(void *named)
{
	penstock_breaker_free(((struct named_breaker *)named)->breaker);
	free(named);
}

static int open_breaker(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	const size_t name_size = strlen(rule->public.name) + 1;
	struct named_breaker *named = calloc(1, sizeof *named + name_size);
	if (!named || !ps_ref_adopt(&state->refs[COMPONENT_BREAKER], named, free_breaker))
		return -ENOMEM;
	named->watch = &engine->common->breaker_watch;
	memcpy(named->name, rule->public.name, name_size);
	struct penstock_breaker_options options = rule->guard->breaker;
	options.changed = notify_watcher;
	options.context = named;
	const int status = penstock_breaker_new(&options, &named->breaker);
	state->guard.breaker = named->breaker;
	return status;
}

static void free_lockouts(void *lockouts)
{
	ps_keyed_limiter_free(lockouts);
}

static int open_reported_lockouts(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	struct penstock_limit limit = rule->guard->lockout.limit;
	limit.period_ns = earlier(limit.period_ns, REPORT_INTERVAL_NS);
	const struct keyed_limiter_options options = { .limits = &limit,
		                                       .limit_count = 1,
		                                       .own_bytes = rule->guard->lockout.own_bytes,
		                                       .shared = rule->uses_common_memory ? &engine->common->budget
		                                                                          : NULL };
	const int status = ps_keyed_limiter_new(&options, &state->guard.lockouts);
	return status || ps_ref_adopt(&state->refs[COMPONENT_REPORTED_LOCKOUTS], state->guard.lockouts, free_lockouts)
	               ? status
	               : -ENOMEM;
}

int ps_guard_open(struct penstock_engine *engine, const struct rule *rule)
{
	struct rule_state *state = &engine->states[rule->public.index];
	int status = rule->guard->has_gate && !state->guard.gate ? open_gate(engine, rule, state) : 0;
	if (!status && rule->guard->has_breaker && !state->guard.breaker)
		status = open_breaker(engine, rule, state);
	if (!status && guard_locks_out(rule->guard) && !rule_is_local(engine, rule))
		status = open_reported_lockouts(engine, rule, state);
	return status;
}

/* ---- Following another engine ---- */

static bool share_if(bool fits, struct rule_state *state, const struct rule_state *old, enum component component)
{
	if (fits)
		state->refs[component] = ps_ref_acquire(old->refs[component]);
	return fits;
}

void ps_guard_inherit(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state,
                      const struct rule_state *old)
{
	const struct guard_settings *guard = rule ? rule->guard : NULL;
	const bool keeps_gate = guard && guard->has_gate && shares_permits(engine, rule) == old->guard.shares_permits;
	if (share_if(!rule || keeps_gate, state, old, COMPONENT_GATE)) {
		state->guard.gate = old->guard.gate;
		state->guard.shares_permits = old->guard.shares_permits;
	}
	const bool keeps_breaker = guard && guard->has_breaker && old->guard.breaker &&
	                           ps_breaker_is_compatible(old->guard.breaker, &guard->breaker);
	if (share_if(!rule || keeps_breaker, state, old, COMPONENT_BREAKER))
		state->guard.breaker = old->guard.breaker;
}

void ps_guard_take_over(const struct rule *rule, const struct guard_state *state, const struct guard_state *old)
{
	if (state->gate)
		ps_gate_configure(state->gate, &rule->guard->gate);
	if (state->breaker && old->breaker)
		ps_breaker_inherit(state->breaker, old->breaker, &rule->guard->breaker);
}

/* ---- Operators ---- */

struct penstock_rule_status penstock_rule_get_status(struct penstock_engine *engine, const struct penstock_rule *rule)
{
	const struct guard_state *state = &engine->states[rule->index].guard;
	struct penstock_rule_status status = { .has_gate = state->gate, .has_breaker = state->breaker };
	if (state->gate)
		status.gate = penstock_gate_status(state->gate);
	if (state->breaker)
		status.breaker = ps_breaker_status(state->breaker, clock_now(&engine->clock).monotonic_ns);
	return status;
}

int penstock_rule_force(struct penstock_engine *engine, const struct penstock_rule *rule,
                        enum penstock_breaker_state state)
{
	struct penstock_breaker *breaker = engine->states[rule->index].guard.breaker;
	if (breaker)
		ps_breaker_force(breaker, state, clock_now(&engine->clock).monotonic_ns);
	return breaker ? 0 : -ENOENT;
}

void penstock_engine_watch_breakers(struct penstock_engine *engine, penstock_breaker_watcher *watcher, void *context)
{
	engine->common->breaker_watch = (struct breaker_watch){ watcher, context };
}
