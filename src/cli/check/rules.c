/* Puts the description of a rule set together. */
#include <stdio.h>

#include "cli/check/describe.h"

static void describe_schedule(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct schedule *active = rule->active;
	fputs("  Holds only", stdout);
	if (active->from_ns)
		printf(" from %s", date_words(active->from_ns).text);
	if (active->until_ns != INT64_MAX)
		printf(" until %s", date_words(active->until_ns).text);
	if (active->hours_count) {
		fputs(" during ", stdout);
		quote_list(ps_yaml_get(ps_yaml_get(yaml, "active"), "hours"), " and ");
		printf(" (%s)", ps_zone_name(active->zone));
	}
	puts(".");
}

static void describe_comparison(const struct rule *rule, const char *name, enum attribute_kind kind)
{
	quote_text("  ", name);
	if (kind == ATTRIBUTE_IP)
		printf(" is compared as an address, and for IPv6 by its first %u bits.\n", rule->ipv6_prefix);
	else if (kind == ATTRIBUTE_METHOD || kind == ATTRIBUTE_HOST)
		puts(" is compared ignoring letter case.");
	else if (kind == ATTRIBUTE_PATH)
		printf(" is compared once it is resolved, %s letter case.\n", rule->exact_key ? "keeping" : "ignoring");
	else if (!rule->exact_key && (kind == ATTRIBUTE_QUERY || kind == ATTRIBUTE_PARAM || kind == ATTRIBUTE_BODY))
		puts(" is compared ignoring letter case, outer spaces and a number's extra zeros: eve and EVE are one "
		     "key.");
	else
		puts(" is compared exactly: eve and EVE are two keys.");
}

static void describe_key(const struct rule *rule, const struct yaml_node *yaml)
{
	static const char *const without[] = { "share one limit", "are refused", "are not limited" };
	if (!rule->public.key_count) {
		puts("  All of them share one limit.");
		return;
	}
	fputs("  Each ", stdout);
	quote_list(ps_yaml_get(yaml, "key"), " and ");
	printf("%s has its own limit; requests that lack %s %s.\n", rule->public.key_count > 1 ? " together" : "",
	       rule->public.key_count > 1 ? "one" : "it", without[rule->missing_key]);
	for (size_t i = 0; i < rule->public.key_count; i++) {
		const char *name = rule->public.key[i];
		if (!text_starts(penstock_text(name), VISITOR_PREFIX))
			describe_comparison(rule, name, key_kind(rule, ps_attribute_kind(penstock_text(name))));
	}
	if (rule->evict)
		puts("  When memory is full, a live key is forgotten, and starts afresh.");
}

static void describe_cost(const struct rule *rule)
{
	if (rule->fixed_cost && rule->has_rate)
		printf("  Each request costs %s.\n", amount_text(&rule->public, rule->fixed_cost).text);
	if (rule->public.cost) {
		quote_text("  Each request costs its ", rule->public.cost);
		puts(".");
	}
	if (rule->public.idempotency) {
		quote_text("  A repeat of a request, with the same ", rule->public.idempotency);
		puts(", key, cost and body, is not charged again.");
	}
}

static void describe_priorities(const struct yaml_node *yaml)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(ps_yaml_get(yaml, "priority"), &count);
	for (size_t i = 0; i < count; i++) {
		printf("  %s%s of the limit is reserved for %s", i ? "A further " : "",
		       ps_yaml_get(&items[i], "reserve")->text, i ? "those, and for " : "");
		quote_selector(&items[i]);
		puts(".");
	}
}

static void describe_refusal(const struct rule *rule, const struct yaml_node *yaml)
{
	const struct yaml_node *redirect = ps_yaml_get(ps_yaml_get(yaml, "on_refuse"), "redirect");
	if (rule->public.shadow) {
		puts("  Shadow mode: it reports what it would refuse, and refuses nothing.");
	} else if (rule->room) {
		describe_room(rule, yaml);
	} else if (redirect) {
		quote_text("  A refused request is redirected to ", redirect->text);
		puts("");
	} else if (rule->refusal && rule->refusal->has_upstream) {
		puts("  A refused request goes to a fallback upstream.");
	} else if (rule->refusal) {
		printf("  A refused request gets this rule's own answer, with status %u.\n",
		       rule->refusal->status ? rule->refusal->status : 429);
	}
}

static void describe_hard_cap(const struct penstock_rules *rules, const struct rule *rule)
{
	fputs("  It is a hard cap", stdout);
	if (rules->has_redis && rule->is_shared)
		fputs(": if Redis loses data, the nodes put back what they have admitted", stdout);
	puts(".");
}

static void describe_sharing(const struct rule *rule)
{
	static const char *const on_failure[] = { "each node admits its part of the limit", "requests are refused",
		                                  "requests are allowed" };
	if (!rule->is_shared && !(rule->guard && rule->guard->lease_ns))
		puts("  Local: each node has a limit of its own.");
	else
		printf("  Shared through Redis%s; while that is down, %s.\n",
		       rule->shared.confirm_replica ? ", with each charge confirmed by a replica" : "",
		       on_failure[rule->shared.on_failure]);
}

static void describe_other_attributes(const struct penstock_rules *rules)
{
	size_t count, listed = 0;
	const struct penstock_text *inputs = penstock_rules_inputs(rules, &count);
	for (size_t i = 0; i < count; i++) {
		if (ps_attribute_is_http(inputs[i]) || text_starts(inputs[i], VISITOR_PREFIX))
			continue;
		quote_text(listed++ ? ", " : "\nRequests through the gateway never have these attributes: ",
		           inputs[i].bytes);
	}
	if (listed)
		puts(".");
}

static void describe_file(const struct penstock_rules *rules, const struct yaml_node *root)
{
	const struct yaml_node *log = ps_yaml_get(root, "decision_log");
	if (rules->refuses_unmatched) {
		puts("\nA request that no rule covers is refused.");
		warn_about_unmatched(rules);
	}
	if (log && log->kind == YAML_TEXT) {
		quote_text("\nRefusals, hard caps' charges and refunds, and operators' actions are logged to ",
		           log->text);
		puts(".");
	}
	if (ps_yaml_get(root, "gateway"))
		describe_other_attributes(rules);
}

void describe_rules(const struct penstock_rules *rules, const struct yaml_node *root)
{
	for (const struct rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
		const struct yaml_node *yaml = ps_rule_yaml(root, rule->public.index);
		printf("\n%s\n  Covers ", rule->public.name);
		quote_selector(yaml);
		puts(".");
		if (rule->active)
			describe_schedule(rule, yaml);
		describe_key(rule, yaml);
		describe_cost(rule);
		if (rule->has_rate)
			describe_limit(rule);
		if (rule->guard)
			describe_guard(rule, yaml);
		describe_table(rules, rule, rule->overrides, ps_yaml_get(yaml, "overrides"));
		describe_table(rules, rule, rule->tiers, ps_yaml_get(yaml, "tiers"));
		describe_priorities(yaml);
		describe_refusal(rule, yaml);
		if (rule->is_hard_cap && !rule->public.shadow)
			describe_hard_cap(rules, rule);
		if (rules->has_redis)
			describe_sharing(rule);
		warn_about_rule(rules, rule, root);
	}
	describe_file(rules, root);
}
