/* Creates the components of a rule's state, and shares them between engines. After a reload the old engine's jobs go
 * on, so the old engine and the new one each hold a reference. Limiters are not components: see rule_limiter.h. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "core/resilience/breaker.h"
#include "rules/engine/internal.h"
#include "rules/queue/queue.h"
#include "rules/room/room.h"

#define TOTAL_HOT_KEY_SETS 4096 /* for all rules together: 6 MiB, in which some 20,000 keys are counted exactly */
#define REPORT_INTERVAL_NS PENSTOCK_SECOND /* a flood on a locked-out key costs the store one write per interval */

struct ref {
	atomic_size_t references;
	enum component component;
	void *object;
};

/* A breaker with its own copy of the rule's name, since it may outlive the rule set. */
struct named_breaker {
	struct penstock_breaker *breaker;
	const struct engine_common *common;
	char name[];
};

/* ---- References ---- */

static void free_component(enum component component, void *object)
{
	switch (component) {
	case COMPONENT_QUEUES:
		ps_queues_free(object);
		break;
	case COMPONENT_HOT_KEYS:
		ps_hot_keys_free(object);
		break;
	case COMPONENT_ROOM:
		ps_room_free(object);
		break;
	case COMPONENT_COUNTERS:
		ps_counters_free(object);
		break;
	case COMPONENT_GATE:
		penstock_gate_free(object);
		break;
	case COMPONENT_BREAKER:
		penstock_breaker_free(((struct named_breaker *)object)->breaker);
		free(object);
		break;
	default:
		ps_keyed_limiter_free(object);
	}
}

/* Give a new object its first reference. Returns: 0, or -ENOMEM if the object is NULL or had to be freed. */
static int adopt(struct rule_state *state, enum component component, void *object)
{
	if (!object)
		return -ENOMEM;
	if (!(state->refs[component] = malloc(sizeof(struct ref)))) {
		free_component(component, object);
		return -ENOMEM;
	}
	*state->refs[component] = (struct ref){ .references = 1, component, object };
	return 0;
}

struct ref *ps_ref_acquire(struct ref *ref)
{
	assert(!ref || ref->references);
	if (ref)
		ref->references++;
	return ref;
}

void ps_ref_release(struct ref *ref)
{
	assert(!ref || ref->references);
	if (!ref || atomic_fetch_sub(&ref->references, 1) > 1)
		return;
	free_component(ref->component, ref->object);
	free(ref);
}

/* ---- Sharing ---- */

static bool same_key(const struct penstock_rule *old, const struct penstock_rule *rule)
{
	for (size_t i = 0; old->key_count == rule->key_count && i < rule->key_count; i++)
		if (strcasecmp(old->key[i], rule->key[i]) != 0)
			return false;
	return old->key_count == rule->key_count;
}

static bool shares_permits(const struct penstock_engine *engine, const struct rule *rule)
{
	return engine->shared && rule->guard->lease_ns;
}

/* A place in a queue means nothing under another algorithm, unit or scope. */
static uint64_t queue_signature(const struct penstock_engine *engine, const struct rule *rule)
{
	return rule->limits->algorithm << 8 | rule->public.decimals << 1 | rule_is_local(engine, rule);
}

/* Returns: the component, or NULL if `old` has none. */
static void *share(struct rule_state *state, const struct rule_state *old, enum component component)
{
	state->refs[component] = ps_ref_acquire(old->refs[component]);
	return state->refs[component] ? state->refs[component]->object : NULL;
}

void ps_components_share(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state,
                         const struct rule *old_rule, const struct rule_state *old)
{
	const struct guard_settings *guard = rule ? rule->guard : NULL;
	if (rule)
		state->counters = share(state, old, COMPONENT_COUNTERS);
	if (rule && old_rule && same_key(&old_rule->public, &rule->public))
		state->hot_keys = share(state, old, COMPONENT_HOT_KEYS);
	if (rule && rule->folds_key)
		state->unfolded_until_ns = old->unfolded_until_ns;
	if (rule && rule_can_delay(rule) && old->queue_signature == queue_signature(engine, rule))
		state->queues = share(state, old, COMPONENT_QUEUES);
	if (old->room && (!rule || (rule->room && !old->room->link == rule_is_local(engine, rule))))
		state->room = share(state, old, COMPONENT_ROOM);
	if (!rule || (guard && guard->has_gate && shares_permits(engine, rule) == old->guard.shares_permits)) {
		state->guard.gate = share(state, old, COMPONENT_GATE);
		state->guard.shares_permits = old->guard.shares_permits;
	}
	if (old->guard.breaker &&
	    (!rule || (guard && guard->has_breaker && ps_breaker_is_compatible(old->guard.breaker, &guard->breaker)))) {
		share(state, old, COMPONENT_BREAKER);
		state->guard.breaker = old->guard.breaker;
	}
}

/* ---- Creating ---- */

static int open_hot_keys(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	const size_t wanted = engine->total_hot_keys ? TOTAL_HOT_KEY_SETS / engine->rules->keyed_count : 0;
	state->hot_keys = ps_hot_keys_new(greatest(wanted, rule->hot_key_sets), !engine->total_hot_keys);
	return adopt(state, COMPONENT_HOT_KEYS, state->hot_keys);
}

static int open_gate(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	struct penstock_gate_options options = rule->guard->gate;
	options.clock = engine->clock.custom.monotonic_ns ? &engine->clock.custom : NULL;
	state->guard.shares_permits = shares_permits(engine, rule);
	const int status = penstock_gate_new(&options, &state->guard.gate);
	return status ? status : adopt(state, COMPONENT_GATE, state->guard.gate);
}

static void notify_watcher(void *context, const struct penstock_breaker_change *change)
{
	const struct named_breaker *named = context;
	if (named->common->breaker_watcher)
		named->common->breaker_watcher(named->common->watcher_context, named->name, change);
}

static int open_breaker(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	const size_t name_size = strlen(rule->public.name) + 1;
	struct named_breaker *named = calloc(1, sizeof *named + name_size);
	if (!named || adopt(state, COMPONENT_BREAKER, named))
		return -ENOMEM;
	named->common = engine->common;
	memcpy(named->name, rule->public.name, name_size);
	struct penstock_breaker_options options = rule->guard->breaker;
	options.changed = notify_watcher;
	options.context = named;
	const int status = penstock_breaker_new(&options, &named->breaker);
	state->guard.breaker = named->breaker;
	return status;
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
	return status ? status : adopt(state, COMPONENT_REPORTED_LOCKOUTS, state->guard.lockouts);
}

static int64_t key_lifetime_ns(const struct rule *rule)
{
	return later(guard_locks_out(rule->guard) ? rule->guard->lockout.limit.period_ns : 0,
	             ps_limit_set_lifetime_ns(&(struct limit_set){ rule->limits, rule->limit_count, 0 }));
}

static void record_store_use(const struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	state->former_rate = rule->shared;
	/* A rule may have been made local because the store is down. */
	state->former_rate.on_failure = PENSTOCK_FAILURE_ALLOW;
	if (guard_counts_failures(rule->guard))
		state->guard.failures_in_store =
		        (struct penstock_shared_rule){ .rule = &rule->guard->lockout.failures_named,
			                               .limits = rule->limits,
			                               .limit_count = rule->limit_count,
			                               .on_failure = PENSTOCK_FAILURE_ALLOW,
			                               .memory_bytes = rule->guard->lockout.failures_bytes,
			                               .is_hard_cap = rule->is_hard_cap,
			                               .has_own_limits = rule_has_own_limits(rule) };
	if (rule->has_rate && !rule_is_local(engine, rule))
		state->store_lifetime_ns = key_lifetime_ns(rule);
}

int ps_components_open(struct penstock_engine *engine, const struct rule *rule, struct rule_state *state)
{
	const struct guard_settings *guard = rule->guard;
	const bool is_local = rule_is_local(engine, rule);
	record_store_use(engine, rule, state);
	if (rule->folds_key && rule->has_rate && !rule->public.shadow && !state->unfolded_until_ns)
		state->unfolded_until_ns = clock_now(&engine->clock).unix_ns + key_lifetime_ns(rule);
	state->queue_signature = queue_signature(engine, rule);
	int status = state->counters ? 0 : adopt(state, COMPONENT_COUNTERS, state->counters = ps_counters_new());
	if (!status && rule->hot_key_sets && !state->hot_keys)
		status = open_hot_keys(engine, rule, state);
	if (!status && rule_can_delay(rule) && !state->queues)
		status = adopt(state, COMPONENT_QUEUES, state->queues = ps_queues_new());
	if (!status && guard && guard->has_gate && !state->guard.gate)
		status = open_gate(engine, rule, state);
	if (!status && guard && guard->has_breaker && !state->guard.breaker)
		status = open_breaker(engine, rule, state);
	if (!status && guard && guard_locks_out(guard) && !is_local)
		status = open_reported_lockouts(engine, rule, state);
	if (status || !rule->room || state->room)
		return status;
	status = ps_room_new(rule->room, !is_local, &state->room);
	return status ? status : adopt(state, COMPONENT_ROOM, state->room);
}
