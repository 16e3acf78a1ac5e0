#include "redis/store/process.h"

#include <errno.h>
#include <stdlib.h>

#include "rules/engine/migration.h"
#include "util/clock.h"

#define LOG_GAP_NS PENSTOCK_SECOND
#define LOG_REPEAT_NS PENSTOCK_MINUTE

/* ---- Health ---- */

static void tell(const struct penstock_redis *node, const char *message)
{
	if (node->options.log)
		node->options.log(node->options.context, message);
}

static void tell_sparingly(const struct penstock_redis *node, struct logged *last, const char *message, int64_t now_ns)
{
	const int64_t gap_ns = strcmp(last->message, message) == 0 ? LOG_REPEAT_NS : LOG_GAP_NS;
	if (*last->message && now_ns - last->at_ns < gap_ns)
		return;
	snprintf(last->message, sizeof last->message, "%s", message);
	last->at_ns = now_ns;
	tell(node, message);
}

void ps_redis_trouble(struct penstock_redis *node, enum redis_trouble trouble, const char *message)
{
	const int64_t now_ns = system_monotonic_ns();
	pthread_mutex_lock(&node->lock);
	if (trouble != REDIS_NOTICE) {
		node->healthy = false;
		node->troubled_ns = now_ns;
	}
	if (trouble != REDIS_FAULT || !node->opening)
		tell_sparingly(node, trouble == REDIS_NOTICE ? &node->notice : &node->trouble, message, now_ns);
	else if (!*node->opening->message)
		snprintf(node->opening->message, sizeof node->opening->message, "%s", message);
	pthread_mutex_unlock(&node->lock);
}

/* The script is what is expected, so a start with it goes unsaid. */
static void note_deciders(struct penstock_redis *node, unsigned deciders)
{
	if (!deciders || deciders == node->deciders)
		return;
	if (deciders == REDIS_BY_MODULE)
		tell(node, "Redis decides with Penstock's module");
	else if (deciders != REDIS_BY_SCRIPT)
		tell(node, "Redis decides with Penstock's module on some primaries, and with the script on others");
	else if (node->deciders)
		tell(node, "Redis decides with the script, no longer with Penstock's module");
	node->deciders = deciders;
}

/* One primary may answer while another fails, so health returns only after a quiet spell. */
void ps_redis_heard(struct penstock_redis *node, unsigned deciders)
{
	const int64_t quiet_ns = (int64_t)redis_patience_ms(&node->section.settings) * PENSTOCK_MILLISECOND * 3 / 2;
	pthread_mutex_lock(&node->lock);
	if (!node->healthy && (!node->troubled_ns || system_monotonic_ns() - node->troubled_ns > quiet_ns)) {
		node->healthy = true;
		if (*node->trouble.message)
			tell(node, "Redis is answering again");
		*node->trouble.message = 0;
	}
	note_deciders(node, deciders);
	pthread_mutex_unlock(&node->lock);
}

/* ---- Statistics ---- */

static void add_up(struct penstock_redis_stats *stats, const struct counters *counters)
{
	stats->calls += counters->calls;
	stats->decided += counters->decided;
	stats->refused_locally += counters->refused_locally;
	stats->failed += counters->failed;
	stats->answered_calls += counters->answered_calls;
	stats->call_duration_ns += counters->call_duration_ns;
}

void ps_redis_add_counters(struct penstock_redis *node, struct counters *counters)
{
	pthread_mutex_lock(&node->lock);
	chain_append(&node->counters, &counters->chain);
	pthread_mutex_unlock(&node->lock);
}

void ps_redis_remove_counters(struct penstock_redis *node, struct counters *counters)
{
	pthread_mutex_lock(&node->lock);
	chain_remove(&node->counters, &counters->chain);
	add_up(&node->of_freed_stores, counters);
	pthread_mutex_unlock(&node->lock);
}

struct penstock_redis_stats penstock_redis_get_stats(struct penstock_redis *redis)
{
	pthread_mutex_lock(&redis->lock);
	struct penstock_redis_stats stats = redis->of_freed_stores;
	for (struct chain *item = redis->counters.first; item; item = item->next)
		add_up(&stats, CONTAINER_OF(item, struct counters, chain));
	stats.healthy = redis->healthy;
	stats.by_module = redis->deciders & REDIS_BY_MODULE;
	stats.by_script = redis->deciders & REDIS_BY_SCRIPT;
	pthread_mutex_unlock(&redis->lock);
	stats.nodes = redis->fleet.nodes;
	stats.owed = backlog_count(&redis->backlog);
	stats.dropped = redis->backlog.dropped;
	return stats;
}

/* ---- Rules ---- */

static struct node_rule *rule_at(struct chain *item)
{
	return CONTAINER_OF(item, struct node_rule, chain);
}

static int new_part(const struct penstock_shared_rule *shared, struct keyed_limiter **part)
{
	const size_t least_bytes = ps_keyed_limiter_min_bytes(shared->limits, shared->limit_count);
	return ps_keyed_limiter_new(
	        &(struct keyed_limiter_options){ .limits = shared->limits,
	                                         .limit_count = shared->limit_count,
	                                         .own_bytes = greatest(shared->memory_bytes, least_bytes) },
	        part);
}

/* A ledger does not outlive its limits' calendar, so one with a calendar stays with its own rule set. */
static bool has_calendar(const struct penstock_shared_rule *shared)
{
	for (size_t i = 0; i < shared->limit_count; i++)
		if (shared->limits[i].calendar)
			return true;
	return false;
}

/* Returns: the newest other version of the rule that has a part, or NULL. */
static struct node_rule *other_version(const struct penstock_redis *node, const struct node_rule *rule)
{
	for (struct chain *item = node->rules.last; item; item = item->previous) {
		struct node_rule *other = rule_at(item);
		if (other->part && same_rule(&other->form, &rule->form))
			return other;
	}
	return NULL;
}

static struct limit_set terms_of_part(const struct penstock_shared_rule *shared)
{
	return (struct limit_set){ shared->limits, shared->limit_count, shared->rule->decimals };
}

/* Put another version's limits in force on a rule's part. A key with a limit of its own keeps that. */
static bool change_part(struct penstock_redis *node, const struct node_rule *rule, const struct node_rule *next)
{
	const struct limit_set old = terms_of_part(rule->shared), terms = terms_of_part(next->shared);
	struct arena arena = { 0 };
	/* They differ only if an earlier change ran out of memory. */
	const uint32_t *successors = ps_keyed_limiter_limit_count(rule->part) == old.count
	                                     ? ps_map_limit_indexes(&old, &terms, &arena)
	                                     : NULL;
	const int error = ps_keyed_limiter_change(rule->part, terms.limits, terms.count, successors, node_now(node));
	ps_arena_free(&arena);
	return !error;
}

/* What the node has admitted carries over a reload, as far as the new part has room. */
static int find_part(struct penstock_redis *node, struct node_rule *rule)
{
	const struct node_rule *earlier = other_version(node, rule);
	if (earlier && earlier->form.kind == rule->form.kind && !has_calendar(earlier->shared) &&
	    !has_calendar(rule->shared) && change_part(node, earlier, rule)) {
		rule->part = earlier->part;
		return 0;
	}
	const int error = new_part(rule->shared, &rule->part);
	if (!error && earlier) {
		const struct limit_set old = terms_of_part(earlier->shared), terms = terms_of_part(rule->shared);
		ps_migrate_keys(earlier->part, &old, rule->part, &terms, node_now(node));
	}
	return error;
}

/* Returns: whether another version of the rule goes on with its part. */
static bool hand_over_part(struct penstock_redis *node, const struct node_rule *rule)
{
	for (struct chain *item = node->rules.last; item; item = item->previous) {
		const struct node_rule *heir = rule_at(item);
		if (heir->part != rule->part)
			continue;
		if (heir->serial < rule->serial)
			change_part(node, rule, heir);
		return true;
	}
	return false;
}

static int add_rule(struct penstock_redis *node, const struct penstock_shared_rule *shared, struct node_rule **added)
{
	struct node_rule *rule = malloc(sizeof *rule);
	const struct form form = ps_form_of(shared);
	if (!rule || !ps_forms_hold(&node->forms, &form, shared)) {
		free(rule);
		return -ENOMEM;
	}
	*rule = (struct node_rule){ .shared = shared, .form = form, .serial = ++node->rule_serials };
	const struct limit_set terms = terms_of_part(shared);
	rule->lifetime_ns = ps_limit_set_lifetime_ns(&terms);
	const int error = shared->on_failure == PENSTOCK_FAILURE_SHARE ? find_part(node, rule) : 0;
	if (error) {
		ps_forms_release(&node->forms, &form);
		free(rule);
		return error;
	}
	chain_append(&node->rules, &rule->chain);
	*added = rule;
	return 0;
}

int ps_redis_hold_rule(struct penstock_redis *node, const struct penstock_shared_rule *shared, struct node_rule **rule)
{
	pthread_mutex_lock(&node->lock);
	struct chain *item = node->rules.first;
	while (item && rule_at(item)->shared != shared)
		item = item->next;
	if (item)
		*rule = rule_at(item);
	const int error = item ? 0 : add_rule(node, shared, rule);
	if (!error)
		(*rule)->bindings++;
	pthread_mutex_unlock(&node->lock);
	return error;
}

void ps_redis_release_rule(struct penstock_redis *node, struct node_rule *rule)
{
	pthread_mutex_lock(&node->lock);
	const bool last = !--rule->bindings;
	if (last)
		chain_remove(&node->rules, &rule->chain);
	if (last && rule->part && !hand_over_part(node, rule))
		ps_keyed_limiter_free(rule->part);
	pthread_mutex_unlock(&node->lock);
	if (last) {
		ps_forms_release(&node->forms, &rule->form);
		free(rule);
	}
}
