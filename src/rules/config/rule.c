/* Reads one rule: what it covers, its key and cost, and how it is enforced. limits.c reads its limits, and guard.c,
 * refusal.c and room.c the settings of those names. A new setting goes into `settings` below and into struct rule. */
#include "rules/config/read.h"

#include "util/text.h"

enum {
	RULE_NAME_MAX = 100,
	PRIORITIES_MAX = 16,
};

static const char *const settings[] = {
	"name",
	"match",
	"unless",
	"active",
	"key",
	"exact_key",
	"ipv6_prefix",
	"missing_key",
	"cost",
	"decimals",
	"algorithm",
	"rate",
	"capacity",
	"max_wait",
	"slots",
	"align",
	"timezone",
	"warmup",
	"cold_factor",
	"ramp",
	"overrides",
	"tier",
	"tiers",
	"priority",
	"when_full",
	"mode",
	"on_refuse",
	"scope",
	"on_store_failure",
	"confirm",
	GUARD_SETTING_NAMES,
	NULL,
};

/* Names go into headers, metrics and Redis keys, so they hold nothing that would need escaping there. */
static bool read_name(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                      struct penstock_error *error)
{
	const struct yaml_node *yaml = ps_yaml_get(map, "name");
	if (!yaml)
		return ps_yaml_fail(map, error, "this rule needs a `name`");
	if (!ps_yaml_copy_text(yaml, &rules->arena, &rule->public.name, error))
		return false;
	const char *end = rule->public.name;
	while (is_letter(*end) || is_digit(*end) || (*end && strchr("-_.:/", *end)))
		end++;
	const bool valid = !*end && end > rule->public.name && end <= rule->public.name + RULE_NAME_MAX;
	return ps_yaml_check(yaml, valid ? NULL : "must be 1 to 100 ASCII letters, digits and - _ . : /", error);
}

static void note_need(const struct penstock_rules *rules, struct rule *rule, uint32_t attribute)
{
	const enum attribute_kind kind = rules->matcher->attributes.kinds[attribute];
	if (kind == ATTRIBUTE_BODY)
		rule->needs |= rule->public.shadow ? PENSTOCK_SHADOW_NEEDS_BODY : PENSTOCK_NEEDS_BODY;
	if (kind == ATTRIBUTE_JWT)
		rule->needs |= rule->public.shadow ? PENSTOCK_SHADOW_NEEDS_JWT : PENSTOCK_NEEDS_JWT;
}

static bool read_selector(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map, uint32_t owner,
                          uint32_t *number, struct penstock_error *error)
{
	if ((*number = ps_matcher_add(rules->matcher, map, owner, error)) == MAP_NONE)
		return false;
	const struct selector *selector = &rules->matcher->selectors[*number];
	for (size_t c = 0; c <= selector->unless_count; c++) {
		const struct id_list *clause = c ? &selector->unless[c - 1] : &selector->match;
		for (size_t i = 0; i < clause->count; i++)
			note_need(rules, rule, rules->matcher->conditions[clause->items[i]].attribute);
	}
	return true;
}

static bool read_active(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                        struct penstock_error *error)
{
	const struct yaml_node *yaml = ps_yaml_get(map, "active");
	if (!yaml)
		return true;
	struct schedule *schedule = ps_arena_zeroed(&rules->arena, 1, sizeof(*schedule));
	if (!schedule)
		return ps_out_of_memory(error);
	schedule->zone = rule->zone;
	rule->active = schedule;
	return ps_zone_read(ps_yaml_get(yaml, "timezone"), &rules->arena, &schedule->zone, error) &&
	       ps_schedule_read(yaml, &rules->arena, schedule, error);
}

bool ps_rule_read_attribute(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *yaml,
                            uint32_t *attribute, struct penstock_error *error)
{
	const char *name = "";
	if (!ps_yaml_text(yaml, &name, error) ||
	    (*attribute = ps_matcher_attribute(rules->matcher, name, yaml, error)) == NO_ATTRIBUTE)
		return false;
	note_need(rules, rule, *attribute);
	return ps_matcher_check_param(rules->matcher, rule->selector, *attribute, yaml, error);
}

static bool read_key_settings(struct rule *rule, const struct yaml_node *map, struct penstock_error *error)
{
	for (const char *const *name = NAMES("exact_key", "ipv6_prefix", "missing_key", "when_full"); *name; name++)
		if (!rule->public.key_count && ps_yaml_get(map, *name))
			return ps_yaml_fail_name(ps_yaml_get(map, *name), error, "`%s` needs a `key`", *name);
	uint64_t ipv6_prefix = 64;
	int missing_key = MISSING_KEY_SHARE, evict = false;
	if (!ps_yaml_bool(ps_yaml_get(map, "exact_key"), &rule->exact_key, error) ||
	    !ps_yaml_integer(ps_yaml_get(map, "ipv6_prefix"), 1, 128, &ipv6_prefix, error) ||
	    !ps_yaml_choice(ps_yaml_get(map, "missing_key"), NAMES("share", "refuse", "skip"), &missing_key, error) ||
	    !ps_yaml_choice(ps_yaml_get(map, "when_full"), NAMES("refuse", "evict"), &evict, error))
		return false;
	rule->ipv6_prefix = (unsigned)ipv6_prefix;
	rule->missing_key = (enum missing_key)missing_key;
	rule->evict = evict;
	return true;
}

static bool read_key(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                     struct penstock_error *error)
{
	size_t count;
	const struct yaml_node *items = ps_yaml_items(ps_yaml_get(map, "key"), &count);
	if (count > KEY_ATTRIBUTES_MAX)
		return ps_yaml_fail(ps_yaml_get(map, "key"), error, "a key can have %d attributes at most",
		                    KEY_ATTRIBUTES_MAX);
	const char **names = ps_arena_zeroed(&rules->arena, count, sizeof(*names));
	rule->key = ps_arena_zeroed(&rules->arena, count, sizeof(*rule->key));
	if (!names || !rule->key)
		return ps_out_of_memory(error);
	for (size_t i = 0; i < count; i++) {
		if (!ps_rule_read_attribute(rules, rule, &items[i], &rule->key[i], error) ||
		    !ps_yaml_copy_text(&items[i], &rules->arena, &names[i], error))
			return false;
	}
	rule->public.key = names;
	rule->public.key_count = count;
	return read_key_settings(rule, map, error);
}

bool ps_rule_read_amount(const struct rule *rule, const struct yaml_node *yaml, uint64_t *units,
                         struct penstock_error *error)
{
	struct penstock_amount amount = { 0 };
	return !yaml || (ps_yaml_amount(yaml, &amount, error) &&
	                 ps_yaml_check(yaml, ps_amount_scale(amount, rule->public.decimals, units), error));
}

static bool read_cost(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                      struct penstock_error *error)
{
	const struct yaml_node *yaml = ps_yaml_get(map, "cost");
	const char *text = "";
	uint64_t decimals = 0;
	rule->cost_attribute = NO_ATTRIBUTE;
	if (!ps_yaml_integer(ps_yaml_get(map, "decimals"), 0, 15, &decimals, error) ||
	    !ps_yaml_text(yaml, &text, error))
		return false;
	rule->public.decimals = (unsigned)decimals;
	if (!yaml) {
		rule->unit_cost = ps_power_of_ten(rule->public.decimals);
		return true;
	}
	if (is_digit(text[0]) || strchr("+-.", text[0]))
		return ps_rule_read_amount(rule, yaml, &rule->fixed_cost, error) &&
		       ps_yaml_check(yaml, rule->fixed_cost ? NULL : "would never limit anything", error);
	return ps_yaml_copy_text(yaml, &rules->arena, &rule->public.cost, error) &&
	       ps_rule_read_attribute(rules, rule, yaml, &rule->cost_attribute, error);
}

static const char *parse_share(struct penstock_text text, uint32_t *share)
{
	struct penstock_amount percent;
	uint64_t millionths;
	text = text_trim(text);
	if (!text.length || text.bytes[--text.length] != '%' || ps_parse_amount(text, &percent) ||
	    ps_amount_scale(percent, 4, &millionths) || !millionths || millionths >= WHOLE_SHARE)
		return "is not a share between 0% and 100%, such as 20%";
	*share = (uint32_t)millionths;
	return NULL;
}

static bool read_priority(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *yaml,
                          struct priority *priority, struct penstock_error *error)
{
	const struct yaml_node *reserve = ps_yaml_get(yaml, "reserve");
	const char *text = "";
	if (!ps_yaml_names(yaml, NAMES("match", "unless", "reserve"), error) ||
	    !ps_yaml_require(yaml, "match", error) || !ps_yaml_require(yaml, "reserve", error) ||
	    !ps_yaml_text(reserve, &text, error) ||
	    !ps_yaml_check(reserve, parse_share(penstock_text(text), &priority->share), error))
		return false;
	const uint64_t capacity = limit_capacity(rule->limits);
	if (capacity && !share_of(capacity, priority->share))
		return ps_yaml_check(reserve, "of this limit rounds down to nothing", error);
	return read_selector(rules, rule, yaml, NO_OWNER, &priority->selector, error);
}

static bool read_priorities(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                            struct penstock_error *error)
{
	const struct yaml_node *yaml = ps_yaml_get(map, "priority");
	const struct yaml_node *items = ps_yaml_items(yaml, &rule->priority_count);
	if (rule->priority_count > PRIORITIES_MAX)
		return ps_yaml_fail(yaml, error, "a rule can have %d priorities at most", PRIORITIES_MAX);
	rule->priorities = ps_arena_zeroed(&rules->arena, rule->priority_count, sizeof(*rule->priorities));
	if (!rule->priorities)
		return ps_out_of_memory(error);
	uint32_t total = 0;
	for (size_t i = 0; i < rule->priority_count; i++) {
		if (!read_priority(rules, rule, &items[i], &rule->priorities[i], error))
			return false;
		if ((total += rule->priorities[i].share) >= WHOLE_SHARE)
			return ps_yaml_fail(&items[i], error, "the reserves leave nothing for other requests");
	}
	return true;
}

/* People use these as hard caps, so by default they refuse while the store is unreachable, rather than estimate. */
static bool is_hard_cap(const struct rule *rule)
{
	bool long_period = false;
	for (size_t i = 0; i < rule->limit_count; i++)
		long_period |= rule->limits[i].period_ns >= PENSTOCK_HOUR;
	return long_period || rule->limits->algorithm == PENSTOCK_SLIDING_WINDOW || rule->public.cost;
}

static bool read_sharing(const struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                         struct penstock_error *error)
{
	const struct yaml_node *scope = ps_yaml_get(map, "scope");
	int shared = true, confirm = false;
	if (!ps_yaml_choice(scope, NAMES("local", "shared"), &shared, error) ||
	    !ps_yaml_choice(ps_yaml_get(map, "confirm"), NAMES("primary", "replica"), &confirm, error))
		return false;
	int on_failure = is_hard_cap(rule) || confirm ? PENSTOCK_FAILURE_REFUSE : PENSTOCK_FAILURE_SHARE;
	if (!ps_yaml_choice(ps_yaml_get(map, "on_store_failure"), NAMES("share", "refuse", "allow"), &on_failure,
	                    error))
		return false;
	if (scope && shared && !rules->has_redis)
		return ps_yaml_fail(scope, error, "`scope: shared` needs a `redis` section");
	for (const char *const *name = NAMES("on_store_failure", "confirm"); *name; name++)
		if (!shared && ps_yaml_get(map, *name))
			return ps_yaml_fail_name(ps_yaml_get(map, *name), error,
			                         "`%s` is for shared rules, and this one is local", *name);
	rule->is_shared = shared;
	rule->shared = (struct penstock_shared_rule){
		.rule = &rule->public,
		.limits = rule->limits,
		.limit_count = rule->limit_count,
		.has_priority = rule->priority_count > 0,
		.on_failure = (enum penstock_store_failure)on_failure,
		.confirm_replica = confirm,
	};
	return true;
}

bool ps_rule_read(struct penstock_rules *rules, struct rule *rule, const struct yaml_node *map,
                  struct penstock_error *error)
{
	int shadow = false;
	if (!ps_yaml_names(map, settings, error) || !read_name(rules, rule, map, error) ||
	    !ps_yaml_choice(ps_yaml_get(map, "mode"), NAMES("enforce", "shadow"), &shadow, error))
		return false;
	rule->public.shadow = shadow;
	return read_selector(rules, rule, map, (uint32_t)rule->public.index, &rule->selector, error) &&
	       ps_zone_read(ps_yaml_get(map, "timezone"), &rules->arena, &rule->zone, error) &&
	       read_active(rules, rule, map, error) && read_key(rules, rule, map, error) &&
	       read_cost(rules, rule, map, error) && ps_guard_read(rules, rule, map, error) &&
	       ps_rule_read_limits(rules, rule, map, error) && read_priorities(rules, rule, map, error) &&
	       read_sharing(rules, rule, map, error) &&
	       ps_refusal_read(ps_yaml_get(map, "on_refuse"), &rules->arena, &rule->refusal, error) &&
	       ps_room_settings_read(rules, rule, map, error) &&
	       (!rule->guard || ps_guard_read_sharing(rules, rule, map, error));
}
