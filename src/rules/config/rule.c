/* Reads one rule: what it covers, its key and cost, and how it is enforced. limits.c reads its limits, and guard.c,
 * refusal.c and room.c the settings of those names. A new setting goes into `settings` below and into struct rule. */
#include "rules/config/read.h"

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
	"idempotency",
	"algorithm",
	"rate",
	"total",
	"limit_from",
	"billing_date",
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

bool ps_rule_forbid(const struct rule_reader *reader, const char *const *names, const char *why)
{
	for (; *names; names++)
		if (setting(reader, *names))
			return ps_yaml_fail_name(setting(reader, *names), reader->error, "`%s` %s", *names, why);
	return true;
}

/* Names go into headers, metrics and Redis keys, so they hold nothing that would need escaping there. */
static bool read_name(const struct rule_reader *reader, const char **name)
{
	const struct yaml_node *yaml = setting(reader, "name");
	if (!yaml)
		return ps_yaml_fail(reader->map, reader->error, "this rule needs a `name`");
	if (!ps_yaml_copy_text(yaml, &reader->rules->arena, name, reader->error))
		return false;
	const bool valid = is_plain_word(penstock_text(*name), "-_.:/") && strlen(*name) <= RULE_NAME_MAX;
	return valid || ps_yaml_check(yaml, "must be 1 to 100 ASCII letters, digits and - _ . : /", reader->error);
}

static void note_need(const struct matcher *matcher, struct rule *rule, uint32_t attribute)
{
	const enum attribute_kind kind = matcher->attributes.kinds[attribute];
	if (kind == ATTRIBUTE_BODY)
		rule->needs |= rule->public.shadow ? PENSTOCK_SHADOW_NEEDS_BODY : PENSTOCK_NEEDS_BODY;
	if (kind == ATTRIBUTE_JWT)
		rule->needs |= rule->public.shadow ? PENSTOCK_SHADOW_NEEDS_JWT : PENSTOCK_NEEDS_JWT;
}

static bool read_selector(const struct rule_reader *reader, const struct yaml_node *map, uint32_t owner,
                          uint32_t *number)
{
	struct matcher *matcher = reader->rules->matcher;
	if ((*number = ps_matcher_add(matcher, map, owner, reader->error)) == MAP_NONE)
		return false;
	const struct selector *selector = &matcher->selectors[*number];
	for (size_t c = 0; c <= selector->unless_count; c++) {
		const struct id_list *clause = c ? &selector->unless[c - 1] : &selector->match;
		for (size_t i = 0; i < clause->count; i++)
			note_need(matcher, reader->rule, matcher->conditions[clause->items[i]].attribute);
	}
	return true;
}

bool ps_rule_read_attribute(const struct rule_reader *reader, const struct yaml_node *yaml, uint32_t *attribute)
{
	struct matcher *matcher = reader->rules->matcher;
	if (!ps_yaml_is_text(yaml, reader->error) ||
	    !ps_matcher_attribute(matcher, yaml->text, yaml, attribute, reader->error))
		return false;
	note_need(matcher, reader->rule, *attribute);
	return ps_matcher_check_param(matcher, reader->rule->selector, *attribute, yaml, reader->error);
}

static bool read_key_settings(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct penstock_error *error = reader->error;
	uint64_t ipv6_prefix = 64;
	int missing_key = MISSING_KEY_SHARE, evict = false;
	if (!ps_yaml_bool(setting(reader, "exact_key"), &rule->exact_key, error) ||
	    !ps_yaml_integer(setting(reader, "ipv6_prefix"), 1, 128, &ipv6_prefix, error) ||
	    !ps_yaml_choice(setting(reader, "missing_key"), NAMES("share", "refuse", "skip"), &missing_key, error) ||
	    !ps_yaml_choice(setting(reader, "when_full"), NAMES("refuse", "evict"), &evict, error))
		return false;
	rule->folds_key = setting(reader, "exact_key") && !rule->exact_key;
	rule->ipv6_prefix = (unsigned)ipv6_prefix;
	rule->missing_key = (enum missing_key)missing_key;
	rule->evict = evict;
	return true;
}

static bool read_key(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct arena *arena = &reader->rules->arena;
	size_t count;
	const struct yaml_node *yaml = setting(reader, "key"), *items = ps_yaml_items(yaml, &count);
	if (count > KEY_ATTRIBUTES_MAX)
		return ps_yaml_fail(yaml, reader->error, "a key can have %d attributes at most", KEY_ATTRIBUTES_MAX);
	if (!count &&
	    !ps_rule_forbid(reader, NAMES("exact_key", "ipv6_prefix", "missing_key", "when_full"), "needs a `key`"))
		return false;
	const char **names = ps_arena_zeroed(arena, count, sizeof(*names));
	rule->key = ps_arena_zeroed(arena, count, sizeof(*rule->key));
	if (!names || !rule->key)
		return ps_out_of_memory(reader->error);
	for (size_t i = 0; i < count; i++)
		if (!ps_rule_read_attribute(reader, &items[i], &rule->key[i]) ||
		    !ps_yaml_copy_text(&items[i], arena, &names[i], reader->error))
			return false;
	rule->public.key = names;
	rule->public.key_count = count;
	return read_key_settings(reader);
}

bool ps_rule_read_amount(const struct rule_reader *reader, const struct yaml_node *yaml, uint64_t *units)
{
	struct penstock_amount amount = { 0 };
	return !yaml ||
	       (ps_yaml_amount(yaml, &amount, reader->error) &&
	        ps_yaml_check(yaml, ps_amount_scale(amount, reader->rule->public.decimals, units), reader->error));
}

static bool read_cost(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	const struct yaml_node *yaml = setting(reader, "cost");
	uint64_t decimals = 0;
	rule->cost_attribute = NO_ATTRIBUTE;
	if (!ps_yaml_integer(setting(reader, "decimals"), 0, 15, &decimals, reader->error) ||
	    !ps_yaml_is_text(yaml, reader->error))
		return false;
	rule->public.decimals = (unsigned)decimals;
	if (!yaml) {
		rule->unit_cost = ps_power_of_ten(rule->public.decimals);
		return true;
	}
	if (is_digit(yaml->text[0]) || strchr("+-.", yaml->text[0]))
		return ps_rule_read_amount(reader, yaml, &rule->fixed_cost) &&
		       (rule->fixed_cost || ps_yaml_check(yaml, "would never limit anything", reader->error));
	return ps_yaml_copy_text(yaml, &reader->rules->arena, &rule->public.cost, reader->error) &&
	       ps_rule_read_attribute(reader, yaml, &rule->cost_attribute);
}

static bool read_idempotency(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	const struct yaml_node *yaml = setting(reader, "idempotency");
	rule->idempotency_attribute = NO_ATTRIBUTE;
	if (yaml && !rule->public.shadow)
		rule->needs |= PENSTOCK_NEEDS_IDEMPOTENCY;
	return !yaml || (ps_rule_read_attribute(reader, yaml, &rule->idempotency_attribute) &&
	                 ps_yaml_copy_text(yaml, &reader->rules->arena, &rule->public.idempotency, reader->error));
}

static const char *parse_share(struct penstock_text text, uint32_t *share)
{
	struct penstock_amount percent;
	uint64_t millionths;
	text = text_trim(text);
	if (!text_drop_suffix(&text, "%") || ps_parse_amount(text, &percent) ||
	    ps_amount_scale(percent, 4, &millionths) || !millionths || millionths >= WHOLE_SHARE)
		return "is not a share between 0% and 100%, such as 20%";
	*share = (uint32_t)millionths;
	return NULL;
}

static bool read_priority(const struct rule_reader *reader, const struct yaml_node *yaml, struct priority *priority)
{
	struct penstock_error *error = reader->error;
	const struct yaml_node *reserve = ps_yaml_get(yaml, "reserve");
	if (!ps_yaml_names(yaml, NAMES("match", "unless", "reserve"), error) ||
	    !ps_yaml_require(yaml, "match", error) || !ps_yaml_require(yaml, "reserve", error) ||
	    !YAML_READ_WITH(parse_share, reserve, &priority->share, error))
		return false;
	const uint64_t capacity = limit_capacity(reader->rule->limits);
	if (capacity && !share_of(capacity, priority->share))
		return ps_yaml_check(reserve, "of this limit rounds down to nothing", error);
	return read_selector(reader, yaml, NO_OWNER, &priority->selector);
}

static bool read_priorities(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	const struct yaml_node *yaml = setting(reader, "priority"), *items = ps_yaml_items(yaml, &rule->priority_count);
	if (rule->priority_count > PRIORITIES_MAX)
		return ps_yaml_fail(yaml, reader->error, "a rule can have %d priorities at most", PRIORITIES_MAX);
	rule->priorities = ps_arena_zeroed(&reader->rules->arena, rule->priority_count, sizeof(*rule->priorities));
	if (!rule->priorities)
		return ps_out_of_memory(reader->error);
	uint32_t total = 0;
	for (size_t i = 0; i < rule->priority_count; i++) {
		if (!read_priority(reader, &items[i], &rule->priorities[i]))
			return false;
		if ((total += rule->priorities[i].share) >= WHOLE_SHARE)
			return ps_yaml_fail(&items[i], reader->error, "the reserves leave nothing for other requests");
	}
	return true;
}

static bool is_hard_cap(const struct rule *rule)
{
	bool long_period = false;
	for (size_t i = 0; i < rule->limit_count; i++)
		long_period |= rule->limits[i].period_ns >= PENSTOCK_HOUR;
	return rule->has_rate && (long_period || rule->public.cost);
}

static bool read_sharing(const struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct penstock_error *error = reader->error;
	const struct yaml_node *scope = setting(reader, "scope");
	int shared = true, confirm = false;
	if (!ps_yaml_choice(scope, NAMES("local", "shared"), &shared, error) ||
	    !ps_yaml_choice(setting(reader, "confirm"), NAMES("primary", "replica"), &confirm, error))
		return false;
	rule->is_hard_cap = is_hard_cap(rule) || setting(reader, "total");
	/* People rely on these to be exact, so by default they refuse while the store is unreachable. */
	const bool is_strict = rule->is_hard_cap || rule->limits->algorithm == PENSTOCK_SLIDING_WINDOW || confirm;
	int on_failure = is_strict ? PENSTOCK_FAILURE_REFUSE : PENSTOCK_FAILURE_SHARE;
	if (!ps_yaml_choice(setting(reader, "on_store_failure"), NAMES("share", "refuse", "allow"), &on_failure, error))
		return false;
	if (scope && shared && !reader->rules->has_redis)
		return ps_yaml_fail(scope, error, "`scope: shared` needs a `redis` section");
	rule->is_shared = shared;
	rule->shared = (struct penstock_shared_rule){
		.rule = &rule->public,
		.limits = rule->limits,
		.limit_count = rule->limit_count,
		.has_priority = rule->priority_count > 0,
		.is_hard_cap = rule->is_hard_cap,
		.evicts = rule->evict,
		.has_own_limits = rule_has_own_limits(rule),
		.on_failure = (enum penstock_store_failure)on_failure,
		.confirm_replica = confirm,
	};
	return shared || ps_rule_forbid(reader, NAMES("on_store_failure", "confirm"),
	                                "is for shared rules, and this one is local");
}

bool ps_rule_read(struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	struct arena *arena = &reader->rules->arena;
	int shadow = false;
	if (!ps_yaml_names(reader->map, settings, reader->error) || !read_name(reader, &rule->public.name) ||
	    !ps_yaml_choice(setting(reader, "mode"), NAMES("enforce", "shadow"), &shadow, reader->error))
		return false;
	rule->public.shadow = shadow;
	return read_selector(reader, reader->map, (uint32_t)rule->public.index, &rule->selector) &&
	       ps_zone_read(setting(reader, "timezone"), arena, &rule->zone, reader->error) &&
	       ps_schedule_read(setting(reader, "active"), rule->zone, arena, &rule->active, reader->error) &&
	       read_key(reader) && read_cost(reader) && read_idempotency(reader) && ps_guard_read(reader) &&
	       ps_rule_read_limits(reader) && read_priorities(reader) && read_sharing(reader) &&
	       ps_refusal_read(reader) && ps_room_settings_read(reader) &&
	       (!rule->guard || ps_guard_read_sharing(reader));
}
