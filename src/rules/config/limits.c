/* Reads a rule's limits: its own, and those of its overrides and tiers. */
#include "rules/config/algorithm_names.h"
#include "rules/config/own_limit.h"
#include "rules/config/read.h"

const char *const ps_algorithm_names[ALGORITHM_COUNT + 1] = { "token-bucket", "leaky-bucket", "sliding-window",
	                                                      "fixed-window" };

static const char NO_ALGORITHM[] =
        "this rule needs an `algorithm`, because they differ in what the same rate lets through:\n"
        "  token-bucket    bursts up to a capacity, then the rate: for trading, queries and sales\n"
        "  leaky-bucket    a queue with evenly spaced output: for reconciliation and exports\n"
        "  sliding-window  never more than N in any span of one period: for risk control\n"
        "  fixed-window    at most N in each window: for quotas, and cheap, rough limits";

enum {
	BUCKETS = 1 << PENSTOCK_TOKEN_BUCKET | 1 << PENSTOCK_LEAKY_BUCKET,
};

static bool check_settings_apply(const struct rule_reader *reader, const struct yaml_node *map,
                                 enum penstock_algorithm algorithm)
{
	static const struct {
		const char *name;
		unsigned algorithms;
		const char *users;
	} table[] = {
		{ "capacity", BUCKETS, "token-bucket and leaky-bucket" },
		{ "max_wait", BUCKETS, "token-bucket and leaky-bucket" },
		{ "warmup", BUCKETS, "token-bucket and leaky-bucket" },
		{ "cold_factor", BUCKETS, "token-bucket and leaky-bucket" },
		{ "slots", 1 << PENSTOCK_SLIDING_WINDOW, "sliding-window" },
		{ "align", 1 << PENSTOCK_FIXED_WINDOW, "fixed-window" },
	};
	for (size_t i = 0; i < LENGTH_OF(table); i++) {
		const struct yaml_node *yaml = ps_yaml_get(map, table[i].name);
		if (yaml && !(table[i].algorithms >> algorithm & 1))
			return ps_yaml_fail_name(yaml, reader->error, "`%s` is only for %s", yaml->name,
			                         table[i].users);
	}
	return true;
}

static bool read_rate(const struct rule_reader *reader, const struct yaml_node *yaml, struct rate *rate,
                      uint64_t *count)
{
	if (!ps_yaml_rate(yaml, rate, reader->error))
		return false;
	*count = PENSTOCK_UNLIMITED;
	if (rate->count.units == PENSTOCK_UNLIMITED)
		return true;
	if (rate->count.decimals > reader->rule->public.decimals)
		return ps_yaml_check(
		        yaml,
		        "has more decimal places than the rule's `decimals`; for a slow rate, lengthen the "
		        "period, as in 1/2s",
		        reader->error);
	return ps_yaml_check(yaml, ps_amount_scale(rate->count, reader->rule->public.decimals, count), reader->error);
}

static bool read_max_wait(const struct yaml_node *yaml, int64_t *ns, struct penstock_error *error)
{
	if (!ps_yaml_duration(yaml, ns, error))
		return false;
	if (yaml && !*ns)
		*ns = PENSTOCK_NO_WAIT;
	return true;
}

static bool read_ramp(const struct rule_reader *reader, const struct yaml_node *yaml, struct penstock_ramp *ramp)
{
	struct penstock_error *error = reader->error;
	struct rate from;
	if (!yaml)
		return true;
	if (!ps_yaml_names(yaml, NAMES("from", "start", "over"), error) || !ps_yaml_require(yaml, "from", error) ||
	    !ps_yaml_require(yaml, "start", error) || !ps_yaml_require(yaml, "over", error) ||
	    !read_rate(reader, ps_yaml_get(yaml, "from"), &from, &ramp->from_count))
		return false;
	ramp->from_period_ns = from.period_ns;
	return ps_yaml_time(ps_yaml_get(yaml, "start"), reader->rule->zone, &ramp->start_unix_ns, error) &&
	       ps_yaml_period(ps_yaml_get(yaml, "over"), &ramp->over_ns, error);
}

/* The algorithm and its settings, which all of a rule's limits have in common. */
static bool read_common(const struct rule_reader *reader, struct penstock_limit *common)
{
	struct penstock_error *error = reader->error;
	int algorithm = -1, first_request = false;
	uint64_t slots = 0, cold_factor = 0;
	if (!ps_yaml_choice(setting(reader, "algorithm"), ps_algorithm_names, &algorithm, error))
		return false;
	if (algorithm < 0)
		return ps_yaml_fail(reader->map, error, "%s", NO_ALGORITHM);
	common->algorithm = (enum penstock_algorithm)(PENSTOCK_TOKEN_BUCKET + algorithm);
	if (!check_settings_apply(reader, reader->map, common->algorithm) ||
	    !read_max_wait(setting(reader, "max_wait"), &common->max_wait_ns, error) ||
	    !ps_yaml_integer(setting(reader, "slots"), 1, PENSTOCK_SLOTS_MAX, &slots, error) ||
	    !ps_yaml_choice(setting(reader, "align"), NAMES("clock", "first-request"), &first_request, error) ||
	    !ps_yaml_period(setting(reader, "warmup"), &common->warmup_ns, error) ||
	    !ps_yaml_integer(setting(reader, "cold_factor"), 1, 1000, &cold_factor, error))
		return false;
	common->slots = (uint32_t)slots;
	common->cold_factor = (uint32_t)cold_factor;
	common->from_first_request = first_request;
	return read_ramp(reader, setting(reader, "ramp"), &common->ramp);
}

/* Several months get the period of their longest window. That differs from the same rate's period without a calendar,
 * so a window that was stored under that one is moved to the calendar's end. */
static int64_t period_of_months(unsigned months)
{
	return (months == 1 ? 30 : (months * 61 + 1) / 2) * PENSTOCK_DAY;
}

static bool choose_calendar(struct rule_reader *reader, const struct rate *rate, struct penstock_limit *limit)
{
	struct zone *zone = reader->rule->zone;
	struct arena *arena = &reader->rules->arena;
	if (limit->algorithm != PENSTOCK_FIXED_WINDOW || limit->from_first_request || rate->unit == CALENDAR_NONE ||
	    (rate->unit == CALENDAR_DAY && !zone))
		return true;
	const struct penstock_calendar **shared = &reader->calendars[rate->unit];
	if (!*shared || ps_calendar_months(*shared) != rate->months)
		*shared = rate->months ? ps_calendar_of_months(arena, zone, rate->months, 0)
		                       : ps_calendar_new(arena, zone, rate->unit);
	if (rate->months)
		limit->period_ns = period_of_months(rate->months);
	if (limit->ramp.from_period_ns == rate->period_ns)
		limit->ramp.from_period_ns = limit->period_ns;
	limit->calendar = *shared;
	return limit->calendar || ps_out_of_memory(reader->error);
}

/* `yaml` is a number, or a map with one. */
static bool read_total(const struct rule_reader *reader, const struct yaml_node *yaml, struct penstock_limit *limit)
{
	const struct yaml_node *count = yaml->kind == YAML_MAP ? ps_yaml_get(yaml, "total") : yaml;
	/* The period means nothing to a total. It is the longest, so that no limit seems to outlast one. */
	*limit = (struct penstock_limit){ PENSTOCK_TOTAL, PENSTOCK_UNLIMITED, .period_ns = PENSTOCK_PERIOD_MAX };
	if (!count)
		return ps_yaml_fail(yaml, reader->error, "this needs a `total`, such as 100");
	if (!ps_yaml_is_text(count, reader->error))
		return false;
	if (text_has(penstock_text(count->text), '/'))
		return ps_yaml_check(count, "is a rate, but a total never refills: give a number, such as 100",
		                     reader->error);
	return text_is(penstock_text(count->text), "unlimited") || ps_rule_read_amount(reader, count, &limit->count);
}

/* `yaml` is a rate, or a map with one. *limit already holds the common settings. */
static bool read_limit(struct rule_reader *reader, const struct yaml_node *yaml, struct penstock_limit *limit)
{
	struct penstock_error *error = reader->error;
	const struct yaml_node *rate_yaml = yaml->kind == YAML_MAP ? ps_yaml_get(yaml, "rate") : yaml;
	const struct yaml_node *capacity = ps_yaml_get(yaml, "capacity");
	struct rate rate;
	limit->capacity = 0;
	limit->calendar = NULL;
	if (!rate_yaml)
		return ps_yaml_fail(yaml, error, "this needs a `rate`, such as 100/s");
	if (!read_rate(reader, rate_yaml, &rate, &limit->count))
		return false;
	limit->period_ns = rate.period_ns;
	if (!choose_calendar(reader, &rate, limit) || !ps_rule_read_amount(reader, capacity, &limit->capacity) ||
	    !read_max_wait(ps_yaml_get(yaml, "max_wait"), &limit->max_wait_ns, error))
		return false;
	return !capacity || limit->capacity ||
	       ps_yaml_check(capacity, "holds nothing; to refuse everything, write `rate: 0/s`", error);
}

static bool check_limit(const struct rule_reader *reader, const struct yaml_node *yaml,
                        const struct penstock_limit *limit)
{
	const char *problem = penstock_limit_problem(limit);
	return !problem || ps_yaml_fail(yaml, reader->error, "%s", problem);
}

static bool read_first_limit(struct rule_reader *reader, struct penstock_limit *limit)
{
	if (!reader->rule->has_rate)
		return ps_guard_read_limit(reader, setting(reader, "concurrency"), limit);
	if (setting(reader, "total"))
		return ps_rule_forbid(reader,
		                      NAMES("algorithm", "rate", "capacity", "max_wait", "slots", "align", "warmup",
		                            "cold_factor", "ramp", "block_for"),
		                      "cannot go with a `total`, which never refills; for both, write two rules") &&
		       read_total(reader, reader->map, limit);
	if (!read_common(reader, limit) || !read_limit(reader, reader->map, limit) ||
	    !check_limit(reader, reader->map, limit))
		return false;
	if (limit->count == PENSTOCK_UNLIMITED && limit->ramp.over_ns)
		return ps_yaml_fail_name(setting(reader, "ramp"), reader->error, "a ramp needs a rate to rise to");
	return !limit->count || reader->rule->fixed_cost <= limit_capacity(limit) ||
	       ps_yaml_check(setting(reader, "cost"), "is more than the limit can ever hold", reader->error);
}

bool ps_rule_read_other_limit(struct rule_reader *reader, const struct yaml_node *entry, struct penstock_limit *limit)
{
	if (!reader->rule->has_rate)
		return ps_guard_read_limit(reader, entry, limit);
	/* Start from the rule's own limit as the file gives it, since an operator may have replaced it. */
	const struct penstock_rules *file = reader->rules;
	while (file->base)
		file = file->base;
	*limit = file->rules[reader->rule->public.index].limits[0];
	if (limit->algorithm == PENSTOCK_TOTAL)
		return (entry->kind != YAML_MAP || ps_yaml_names(entry, NAMES("total"), reader->error)) &&
		       read_total(reader, entry, limit);
	if (entry->kind == YAML_MAP && (!ps_yaml_names(entry, NAMES("rate", "capacity", "max_wait"), reader->error) ||
	                                !check_settings_apply(reader, entry, limit->algorithm)))
		return false;
	if (!read_limit(reader, entry, limit))
		return false;
	const struct penstock_ramp *ramp = &limit->ramp;
	if (ramp->over_ns && compare_rates(limit->count, limit->period_ns, ramp->from_count, ramp->from_period_ns) <= 0)
		limit->ramp = (struct penstock_ramp){ 0 };
	return check_limit(reader, entry, limit);
}

/* Add a limit to the rule's list. Equal limits share an index, so 100,000 overrides are usually a handful of limits. */
static bool intern_limit(struct rule_reader *reader, const struct penstock_limit *limit, uint32_t *index)
{
	struct rule *rule = reader->rule;
	const uint64_t identity[] = { limit->count, (uint64_t)limit->period_ns, limit->capacity,
		                      (uint64_t)limit->max_wait_ns, limit->calendar != NULL };
	*index = ps_map_add(&reader->limit_indexes, &reader->rules->arena, BYTES_OF(identity),
	                    (uint32_t)rule->limit_count);
	if (*index < rule->limit_count)
		return true;
	if (*index == MAP_NONE || !ARENA_APPEND(&reader->rules->arena, rule->limits, rule->limit_count))
		return ps_out_of_memory(reader->error);
	rule->limits[*index] = *limit;
	return true;
}

static bool read_entry(struct rule_reader *reader, const struct yaml_node *entry, struct limit_table *table)
{
	struct arena *arena = &reader->rules->arena;
	size_t known = table->terms.count;
	struct term term;
	const char *problem = ps_term_index_add(&table->terms, arena, entry->name, &term);
	if (!problem && term.number < known)
		problem = "is another spelling of an earlier entry";
	if (problem)
		return ps_yaml_fail_name(entry, reader->error, "\"%.80s\" %s", entry->name, problem);
	uint32_t *index = ARENA_APPEND(arena, table->limits, known);
	if (!index)
		return ps_out_of_memory(reader->error);
	struct penstock_limit limit;
	return ps_rule_read_other_limit(reader, entry, &limit) && intern_limit(reader, &limit, index);
}

static bool read_table(struct rule_reader *reader, const struct yaml_node *map, uint32_t attribute,
                       struct limit_table **result)
{
	struct penstock_rules *rules = reader->rules;
	struct limit_table *table = *result = ps_arena_zeroed(&rules->arena, 1, sizeof(*table));
	if (!table)
		return ps_out_of_memory(reader->error);
	table->attribute = attribute;
	table->terms.kind = rules->matcher->attributes.kinds[attribute];
	if (result == &reader->rule->overrides)
		table->terms.kind = key_kind(reader->rule, table->terms.kind);
	table->terms.exact = reader->rule->exact_key;
	if (!ps_yaml_map(map, reader->error))
		return false;
	for (uint32_t i = 0; i < map->count; i++)
		if (!read_entry(reader, &map->items[i], table))
			return false;
	ps_matcher_note_stars(rules->matcher, &table->terms);
	return true;
}

static bool read_overrides(struct rule_reader *reader)
{
	struct rule *rule = reader->rule;
	const struct yaml_node *overrides = setting(reader, "overrides");
	if (overrides && rule->public.key_count != 1)
		return ps_yaml_fail_name(overrides, reader->error,
		                         "`overrides` needs a `key` of one attribute; with any other key, name the "
		                         "attribute as `tier` and list its values under `tiers`");
	return !overrides || read_table(reader, overrides, rule->key[0], &rule->overrides);
}

static bool read_tiers(struct rule_reader *reader)
{
	const struct yaml_node *tier = setting(reader, "tier"), *tiers = setting(reader, "tiers");
	uint32_t attribute;
	if (!tier && !tiers)
		return true;
	if (!tier || !tiers)
		return ps_yaml_fail_name(
		        tier ? tier : tiers, reader->error,
		        "`tier` names an attribute and `tiers` gives its values their limits; give both");
	return ps_rule_read_attribute(reader, tier, &attribute) &&
	       read_table(reader, tiers, attribute, &reader->rule->tiers);
}

static bool check_zone_is_used(const struct rule_reader *reader)
{
	const struct rule *rule = reader->rule;
	bool used = !rule->zone || rule->active || rule->limits->ramp.over_ns;
	for (size_t i = 0; i < LENGTH_OF(reader->calendars); i++)
		used |= reader->calendars[i] != NULL;
	return used || ps_rule_forbid(reader, NAMES("timezone"),
	                              "has no effect here: it is for `active`, `ramp`, and a fixed window "
	                              "by the day, week, month or year that is aligned to the clock");
}

bool ps_rule_read_limits(struct rule_reader *reader)
{
	struct penstock_limit own = { 0 };
	uint32_t index;
	return read_first_limit(reader, &own) && intern_limit(reader, &own, &index) && read_overrides(reader) &&
	       read_tiers(reader) && ps_own_limit_read(reader) && check_zone_is_used(reader);
}
