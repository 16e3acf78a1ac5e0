/* Floods of keys: a table stays within `memory`, and has its part of it whatever the other rules hold. That a flood
 * frees no key is seen in the figures of the keys that come back. */
#include "simulation/check/check.h"

#define LEAST_SLOT_BYTES 32

/* The most that docs/algorithms.md gives for the rules that are planned. */
static int64_t slot_bytes(const struct planned_rule *rule)
{
	return rule->kind == SLIDING_WINDOW ? 48 + 16 * 11 : has_variable_rate(rule) ? 72 : 48;
}

/* How long a key with one charge may stay. A cold one starts with its capacity used. */
static int64_t lifetime_ns(const struct planned_rule *rule)
{
	const int64_t periods = 1 + (rule->warmup_ns ? rule->quotas->capacity / rule->quotas->count : 0);
	return rule->ramp_over_ns ? NEVER_NS : COLD_FACTOR * periods * rule->period_ns + 2 * rule->warmup_ns;
}

static bool may_have_live_keys(const struct flood *flood, unsigned rule, unsigned state_id, int64_t ns)
{
	const int64_t held_up_ns = plan.node_clocks[flood->process->node].step_back_ns;
	return flood->rule == rule && flood->process->state_id == state_id && flood->at_ns <= ns &&
	       ns <= flood->at_ns + lifetime_ns(&plan.rules[rule]) + held_up_ns;
}

bool may_be_full(unsigned rule, unsigned state_id, int64_t ns)
{
	for (const struct flood *flood = history.floods; flood < history.floods + history.flood_count; flood++)
		if (flood->unavailable && may_have_live_keys(flood, rule, state_id, ns))
			return true;
	return false;
}

static void check_flood(const struct flood *flood)
{
	int64_t keyed_rules = 0, live_keys = flood->admitted, all_at_once = 0;
	for (unsigned rule = 0; rule < plan.rule_count; rule++)
		keyed_rules += plan.rules[rule].key != NO_KEY;
	for (const struct flood *other = history.floods; other <= flood; other++) {
		if (other != flood && may_have_live_keys(other, flood->rule, flood->process->state_id, flood->at_ns))
			live_keys += other->admitted;
		if (other->process == flood->process && other->at_ns == flood->at_ns)
			all_at_once += other->admitted;
	}
	promise(all_at_once * LEAST_SLOT_BYTES <= FLOODED_MEMORY_BYTES, NULL, flood->rule,
	        "and the others took %ld keys at %ld ns, more than `memory` holds", all_at_once, flood->at_ns);
	/* Half of the memory is dealt out evenly, and a table may be half empty. */
	const int64_t own_keys =
	        FLOODED_MEMORY_BYTES / 2 / greater(keyed_rules, 1) / slot_bytes(&plan.rules[flood->rule]) / 2;
	coverage.full_tables += flood->unavailable > 0;
	promise(!flood->unavailable || live_keys >= own_keys, NULL, flood->rule,
	        "was full at %ld ns with %ld keys, though its own part holds %ld", flood->at_ns, live_keys, own_keys);
}

void check_floods(void)
{
	for (size_t i = 0; i < history.flood_count; i++)
		check_flood(&history.floods[i]);
}
