#include "redis/store/bound_rules.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/engine/migration.h"

static struct bound_rule *newest(struct bound_rules *rules)
{
	return LIST_LAST(struct bound_rule, &rules->list, link);
}

static struct bound_rule *older(struct bound_rules *rules, struct bound_rule *rule)
{
	return LIST_BEFORE(struct bound_rule, &rule->link, &rules->list, link);
}

static int new_fallback(const struct penstock_shared_rule *shared, struct keyed_limiter **fallback)
{
	const size_t least_bytes = ps_keyed_limiter_min_bytes(shared->limits, shared->limit_count);
	return ps_keyed_limiter_new(
	        &(struct keyed_limiter_options){ .limits = shared->limits,
	                                         .limit_count = shared->limit_count,
	                                         .own_bytes = greatest(shared->memory_bytes, least_bytes),
	                                         .has_own_limits = shared->has_own_limits },
	        fallback);
}

/* Returns: the newest other version of the rule that has a fallback limiter, or NULL. */
static struct bound_rule *other_version(struct bound_rules *rules, const struct bound_rule *rule)
{
	for (struct bound_rule *other = newest(rules); other; other = older(rules, other)) {
		if (other->fallback && same_rule(&other->schema, &rule->schema))
			return other;
	}
	return NULL;
}

static struct limit_set limits_of(const struct penstock_shared_rule *shared)
{
	return (struct limit_set){ shared->limits, shared->limit_count, shared->rule->decimals };
}

/* Puts the limits of another version in force on a rule's fallback limiter. A key with a limit of its own keeps
 * that. */
static bool change_fallback(struct bound_rules *rules, const struct bound_rule *rule, const struct bound_rule *next)
{
	const struct limit_set old = limits_of(rule->shared), limits = limits_of(next->shared);
	struct arena arena = { 0 };
	/* The counts differ only if an earlier change ran out of memory. */
	const uint32_t *successors = ps_keyed_limiter_limit_count(rule->fallback) == old.count
	                                     ? ps_map_limit_indexes(&old, &limits, &arena)
	                                     : NULL;
	const int error = ps_keyed_limiter_change(rule->fallback, limits.limits, limits.count, successors,
	                                          fleet_now(rules->fleet));
	ps_arena_free(&arena);
	return !error;
}

/* Gives the rule a fallback limiter. What the node has admitted carries over a reload, as far as there is room. */
static int find_fallback(struct bound_rules *rules, struct bound_rule *rule)
{
	const struct bound_rule *earlier = other_version(rules, rule);
	const struct limit_set old = earlier ? limits_of(earlier->shared) : (struct limit_set){ 0 };
	const struct limit_set limits = limits_of(rule->shared);
	/* A limiter must not outlive the calendar of its limits, so one with a calendar stays with its own rule set. */
	if (earlier && earlier->schema.kind == rule->schema.kind &&
	    earlier->shared->has_own_limits == rule->shared->has_own_limits && !limit_set_has_calendar(&old) &&
	    !limit_set_has_calendar(&limits) && change_fallback(rules, earlier, rule)) {
		rule->fallback = earlier->fallback;
		return 0;
	}
	const int error = new_fallback(rule->shared, &rule->fallback);
	if (!error && earlier)
		ps_migrate_keys(earlier->fallback, &old, rule->fallback, &limits, fleet_now(rules->fleet));
	return error;
}

/* Returns: whether another version of the rule goes on using its fallback limiter. */
static bool hand_over_fallback(struct bound_rules *rules, const struct bound_rule *rule)
{
	for (struct bound_rule *successor = newest(rules); successor; successor = older(rules, successor)) {
		if (successor->fallback != rule->fallback)
			continue;
		if (successor->serial < rule->serial)
			change_fallback(rules, rule, successor);
		return true;
	}
	return false;
}

static int add_rule(struct bound_rules *rules, const struct penstock_shared_rule *shared, struct bound_rule **added)
{
	struct bound_rule *rule = malloc(sizeof *rule);
	const struct key_schema schema = ps_schema_of(shared);
	if (!rule || !ps_schemas_hold(&rules->fleet->schemas, &schema, shared)) {
		free(rule);
		return -ENOMEM;
	}
	*rule = (struct bound_rule){ .shared = shared, .schema = schema, .serial = ++rules->serials };
	const struct limit_set limits = limits_of(shared);
	rule->lifetime_ns = ps_limit_set_lifetime_ns(&limits);
	const int error = shared->on_failure == PENSTOCK_FAILURE_SHARE ? find_fallback(rules, rule) : 0;
	if (error) {
		ps_schemas_release(&rules->fleet->schemas, &schema);
		free(rule);
		return error;
	}
	list_append(&rules->list, &rule->link);
	*added = rule;
	return 0;
}

int ps_bound_rule_acquire(struct bound_rules *rules, const struct penstock_shared_rule *shared,
                          struct bound_rule **rule)
{
	pthread_mutex_lock(&rules->lock);
	*rule = LIST_FIRST(struct bound_rule, &rules->list, link);
	while (*rule && (*rule)->shared != shared)
		*rule = LIST_AFTER(struct bound_rule, &(*rule)->link, &rules->list, link);
	const int error = *rule ? 0 : add_rule(rules, shared, rule);
	if (!error)
		(*rule)->bindings++;
	pthread_mutex_unlock(&rules->lock);
	return error;
}

void ps_bound_rule_release(struct bound_rules *rules, struct bound_rule *rule)
{
	pthread_mutex_lock(&rules->lock);
	assert(rule->bindings);
	const bool last = !--rule->bindings;
	if (last)
		link_remove(&rule->link);
	if (last && rule->fallback && !hand_over_fallback(rules, rule))
		ps_keyed_limiter_free(rule->fallback);
	pthread_mutex_unlock(&rules->lock);
	if (last) {
		ps_schemas_release(&rules->fleet->schemas, &rule->schema);
		free(rule);
	}
}
