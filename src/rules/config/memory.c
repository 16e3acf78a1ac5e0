/* Divides `memory` among the rules. Every rule first gets room for a few keys. Of the rest, half is reserved in equal
 * parts for the rules that have a key, and they compete for the other half. So a flood on one rule cannot starve
 * another, and a rule that is alone can use everything. */
#include "core/limiter/keyed_limiter.h"
#include "rules/config/read.h"
#include "rules/stats/hot_keys.h"

#define DEFAULT_MEMORY_BYTES ((size_t)256 << 20)
#define HOT_KEY_SETS_MAX 64
#define HOT_KEY_SHARE 32 /* hot keys get one part in this many */

static size_t hot_key_sets(const struct penstock_rules *rules)
{
	const size_t fitting = rules->memory_bytes / HOT_KEY_SHARE / rules->keyed_count / ps_hot_keys_bytes(1);
	return least(greatest(fitting, 1), HOT_KEY_SETS_MAX);
}

/* Returns: the bytes that all rules need together. */
static size_t reserve_minimum(struct penstock_rules *rules)
{
	size_t total = 0;
	for (struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		rule->own_bytes = rule->has_rate ? ps_keyed_limiter_min_bytes(rule->limits, rule->limit_count) : 0;
		if (guard_locks_out(rule->guard))
			total += rule->guard->lockout.own_bytes =
			        ps_keyed_limiter_min_bytes(&rule->guard->lockout.limit, 1);
		if (guard_counts_failures(rule->guard))
			total += rule->guard->lockout.failures_bytes = rule->own_bytes;
		rule->hot_key_sets = rule->public.key_count ? hot_key_sets(rules) : 0;
		total += rule->own_bytes + ps_hot_keys_bytes(rule->hot_key_sets);
	}
	return total;
}

/* A shadow rule must not take room that an enforced one could have used. */
static void divide_spare(struct penstock_rules *rules, size_t spare)
{
	bool any_enforced = false;
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		any_enforced |= rule->public.key_count && !rule->public.shadow;
	const size_t each = rules->keyed_count ? spare / 2 / rules->keyed_count : 0;
	rules->common_bytes = spare - each * rules->keyed_count;
	for (struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		size_t share = rule->public.key_count ? each : 0;
		share /= 1U + guard_locks_out(rule->guard) + guard_counts_failures(rule->guard);
		if (guard_locks_out(rule->guard))
			rule->guard->lockout.shared.memory_bytes = rule->guard->lockout.own_bytes += share;
		if (guard_counts_failures(rule->guard))
			rule->guard->lockout.failures_bytes += share;
		rule->own_bytes += share;
		rule->uses_common_memory = rule->public.key_count && !(rule->public.shadow && any_enforced);
		rule->shared.memory_bytes = rule->own_bytes;
	}
}

/* A store keeps copies of hard caps' keys, outside the key tables. Those compete for the shared rules' portion of the
 * common memory. */
static void set_store_memory(struct penstock_rules *rules)
{
	size_t shared_count = 0;
	bool has_hard_cap = false;
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		const bool is_shared = rules->has_redis && rule->is_shared && rule->uses_common_memory;
		shared_count += is_shared;
		has_hard_cap |= is_shared && rule->is_hard_cap;
	}
	rules->store_bytes = has_hard_cap ? rules->common_bytes / rules->keyed_count * shared_count : 0;
	for (struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++)
		rule->shared.common_bytes = rule->uses_common_memory ? rules->store_bytes : 0;
}

bool ps_rules_plan_memory(struct penstock_rules *rules, const struct yaml_node *root, struct penstock_error *error)
{
	const struct yaml_node *yaml = ps_yaml_get(root, "memory");
	rules->memory_bytes = DEFAULT_MEMORY_BYTES;
	if (!ps_yaml_size(yaml, &rules->memory_bytes, error))
		return false;
	const size_t needed = reserve_minimum(rules);
	if (needed > rules->memory_bytes)
		return ps_yaml_fail(yaml ? yaml : root, error,
		                    "`memory` is too small: these rules need at least %zuKiB",
		                    (needed + needed / HOT_KEY_SHARE) / 1024 + 1);
	divide_spare(rules, rules->memory_bytes - needed);
	set_store_memory(rules);
	return true;
}
