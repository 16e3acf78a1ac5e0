/* Points out settings that are valid, but that together are unlikely to do what was meant. */
#include <stdio.h>

#include "cli/check/describe.h"
#include "rules/config/override.h"

static void warn_if(bool condition, const char *warning)
{
	if (condition)
		printf("  Warning: %s.\n", warning);
}

static bool is_keyed_by_address_alone(const struct rule *rule)
{
	return rule->public.key_count == 1 && ps_attribute_kind(penstock_text(rule->public.key[0])) == ATTRIBUTE_IP;
}

static bool has_enforced_rule(const struct penstock_rules *rules, bool must_cover_all)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		const struct selector *selector = &rules->matcher->selectors[rule->selector];
		const bool covers_all = !selector->match.count && !selector->unless_count && !rule->active;
		if (!rule->public.shadow && (covers_all || !must_cover_all))
			return true;
	}
	return false;
}

static void warn_about_outcomes(const struct rule *rule, const struct yaml_node *root)
{
	const struct guard_settings *guard = rule->guard;
	const bool has_only_envoy = ps_yaml_get(root, "envoy") && !ps_yaml_get(root, "gateway") &&
	                            !ps_yaml_get(root, "api") && !ps_yaml_get(root, "resp");
	warn_if(guard_needs_status(guard) && has_only_envoy, "Envoy reports no statuses, so every charge stays");
	warn_if(guard_counts_failures(guard) && !rule->public.key_count,
	        "without a `key`, one client's failures lock everybody out");
	warn_if(guard->has_reset && (!rule->public.key_count || is_keyed_by_address_alone(rule)),
	        "whoever has one good login can clear this count between guesses; add the account to the `key`");
	warn_if(guard->has_reset && (rule->public.cost || rule->limits->algorithm == PENSTOCK_TOTAL),
	        "`reset_on` forgets every amount that the key has spent");
}

void warn_about_rule(const struct penstock_rules *rules, const struct rule *rule, const struct yaml_node *root)
{
	if (rule->guard)
		warn_about_outcomes(rule, root);
	if (!rules->refuses_unmatched || has_enforced_rule(rules, true))
		return;
	warn_if(rule->public.shadow, "requests that only this shadow rule covers are refused as unmatched");
	warn_if(!rule->public.shadow && (rule->active || rules->matcher->selectors[rule->selector].unless_count),
	        "requests that `unless` or `active` leaves out are refused as unmatched, if no other rule covers them");
}

void warn_about_unmatched(const struct penstock_rules *rules)
{
	warn_if(!has_enforced_rule(rules, false), "no rule is enforced, so that is every request");
	warn_if(has_enforced_rule(rules, true), "a rule covers every request, so none is ever unmatched");
}
