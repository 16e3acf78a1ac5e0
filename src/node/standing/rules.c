#include "node/standing/rules.h"

#include "node/overrides/override.h"
#include "rules/config/own_limit.h"

/* `rule` may be NULL. Returns: NULL, or why the table does not apply to it. */
static const char *problem_of(const struct standing_table *table, const struct key_policy *policy,
                              const struct penstock_rule *rule)
{
	if (!rule)
		return "there is no rule of that name";
	if (table->scheme != ps_key_scheme(policy, rule))
		return "the rule's key or `key_secret` has changed since they were set: set them again";
	if (table->does_not_fit)
		return "the live keys need more room for them: raise `memory`";
	return ps_own_count_problem(rule_of(rule), 0);
}

void ps_standing_attach(struct standing_set *set, const struct key_policy *policy, struct penstock_rules *derived)
{
	for (struct standing_table *table = set->tables; table; table = table->next) {
		const struct penstock_rule *rule = ps_rules_find(derived, table->rule);
		if (problem_of(table, policy, rule))
			continue;
		/* The scheme fixes the secret, so this writes it only before any engine reads it. */
		if (memcmp(&table->limits.secret, &policy->secret, sizeof(policy->secret)) != 0)
			table->limits.secret = policy->secret;
		derived->rules[rule->index].standing = &table->limits;
		derived->rules[rule->index].shared.has_own_limits = true;
		derived->has_operator_limits = true;
	}
}

void ps_standing_note_attached(struct standing_set *set, const struct key_policy *policy,
                               const struct penstock_rules *rules, struct logger *logger)
{
	for (struct standing_table *table = set->tables; table; table = table->next) {
		const char *problem = problem_of(table, policy, ps_rules_find(rules, table->rule));
		if (problem && problem != table->problem && table->count)
			LOG_WARNING_TO(logger, "%zu standing overrides of %s do not apply here: %s", table->count,
			               table->rule, problem);
		table->problem = problem;
	}
	set->has_new_table = false;
}

bool ps_standing_exclude_unfit(struct standing_set *set)
{
	bool has_any = false;
	for (struct standing_table *table = set->tables; table; table = table->next)
		if (table->problem && !table->does_not_fit)
			has_any = table->does_not_fit = true;
	return has_any;
}

void ps_standing_readmit(struct standing_set *set)
{
	for (struct standing_table *table = set->tables; table; table = table->next)
		table->does_not_fit = false;
}
