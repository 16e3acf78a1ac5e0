#include "rules/decision/rule_input.h"

#include "rules/config/key_format.h"
#include "rules/config/override.h"
#include "rules/config/own_limit.h"
#include "rules/config/standing_limits.h"
#include "rules/decision/stages.h"

const struct penstock_text *ps_find_attribute(const struct penstock_request *request, const char *name)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (text_is(request->attributes[i].name, name))
			return &request->attributes[i].value;
	return NULL;
}

static bool reject_input(struct rule_input *input, uint32_t bad_attribute, const char *problem)
{
	input->bad_attribute = bad_attribute;
	input->problem = problem;
	return false;
}

NOINLINE static bool same_value(const struct rule *rule, const struct attribute_value *first,
                                const struct attribute_value *second)
{
	struct ip blocks[2];
	return first->is_ip == second->is_ip &&
	       text_equal(key_part(rule, first, &blocks[0]), key_part(rule, second, &blocks[1]));
}

static const struct attribute_value *values_of(const struct rule_input *input, uint32_t attribute)
{
	return input->is_only_rule ? sent_values(input->match, attribute)
	                           : match_values(input->match, input->rule->selector, attribute);
}

static bool values_agree(struct rule_input *input, uint32_t attribute, const struct attribute_value *first)
{
	for (const struct attribute_value *other = first ? first->next : NULL; other; other = other->next)
		if (!other->is_second_reading && !same_value(input->rule, first, other))
			return reject_input(input, attribute, "was sent twice, with different values");
	return true;
}

/* Set *value to the attribute's one value, or to NULL if it has none. */
static bool only_value(struct rule_input *input, uint32_t attribute, const struct attribute_value **value)
{
	return values_agree(input, attribute, *value = values_of(input, attribute));
}

/* Returns: copies of the values, normalised as `exact_key: false` asks. If memory is short, the match state says so. */
NOINLINE static const struct attribute_value *fold(const struct rule_input *input, uint32_t attribute,
                                                   const struct attribute_value *values)
{
	const enum attribute_kind kind = input->match->matcher->attributes.kinds[attribute];
	if (key_kind(input->rule, kind) == kind)
		return values;
	struct attribute_value *first = NULL, **end = &first;
	for (; values && (*end = ps_value_new(&input->match->scratch, key_kind(input->rule, kind), values->exact));
	     values = values->next)
		end = &(*end)->next;
	return first;
}

static bool build_key(struct rule_input *input, size_t count, struct arena *arena)
{
	const struct rule *rule = input->rule;
	const struct attribute_value *values[KEY_ATTRIBUTES_MAX];
	for (size_t i = 0; i < count; i++) {
		values[i] = values_of(input, rule->key[i]);
		if (UNLIKELY(rule->folds_key))
			values[i] = fold(input, rule->key[i], values[i]);
		if (!values_agree(input, rule->key[i], values[i]))
			return false;
	}
	input->key_value = count ? values[0] : NULL;
	input->key = key_build(rule, values, count, arena);
	return true;
}

bool ps_input_read_key(struct rule_input *input, struct arena *arena)
{
	const size_t count =
	        input->rule->public.key_count; /* usually 1, and then the loops over it are compiled away */
	return count == 1 ? build_key(input, 1, arena) : build_key(input, count, arena);
}

const struct penstock_text *ps_input_unfolded_key(const struct rule_input *input, struct arena *arena)
{
	const struct rule *rule = input->rule;
	const struct attribute_value *values[KEY_ATTRIBUTES_MAX];
	for (size_t i = 0; i < rule->public.key_count; i++)
		values[i] = values_of(input, rule->key[i]);
	const struct penstock_text key = key_build(rule, values, rule->public.key_count, arena);
	struct penstock_text *kept = text_equal(key, input->key) ? NULL : ps_arena_take(arena, sizeof(*kept));
	if (kept)
		*kept = key;
	return kept;
}

NOINLINE const char *ps_rule_cost(const struct rule *rule, const struct penstock_request *request,
                                  const struct penstock_text *given, uint64_t *cost)
{
	*cost = request->look_only ? 0 : rule->fixed_cost;
	if (request->look_only || rule->fixed_cost)
		return NULL;
	struct penstock_amount amount = request->cost.units ? request->cost : (struct penstock_amount){ 1, 0 };
	if (rule->cost_attribute != NO_ATTRIBUTE) {
		const char *problem = given ? ps_parse_amount(*given, &amount) : "is missing";
		if (problem || (!amount.units && request->from_client))
			return problem ? problem : "must be above 0";
	}
	return ps_amount_scale(amount, rule->public.decimals, cost);
}

bool ps_input_read_cost(struct rule_input *input, const struct penstock_request *request)
{
	const uint32_t attribute = input->rule->cost_attribute;
	const struct attribute_value *value = NULL;
	if (UNLIKELY(request->operation)) {
		const char *problem = ps_amount_scale(request->cost, input->rule->public.decimals, &input->cost);
		return !problem || reject_input(input, NO_ATTRIBUTE, problem);
	}
	if (input->rule->unit_cost && !request->cost.units && !request->look_only) {
		input->cost = input->rule->unit_cost;
		return true;
	}
	if (attribute != NO_ATTRIBUTE && !only_value(input, attribute, &value))
		return false;
	const char *problem = ps_rule_cost(input->rule, request, value ? &value->exact : NULL, &input->cost);
	return !problem || reject_input(input, attribute, problem);
}

static bool is_stricter(const struct penstock_limit *limit, const struct penstock_limit *other)
{
	return compare_rates(limit->count, limit->period_ns, other->count, other->period_ns) <= 0 &&
	       limit_capacity(limit) <= limit_capacity(other);
}

/* Take the limit that the table gives the request, if any. Of a verified token's several values, the one that comes
 * first in the table counts. An untrusted proxy's address can only make the limit stricter. */
static void apply_limit_table(struct rule_input *input, const struct limit_table *table,
                              const struct attribute_value *value)
{
	const struct rule *rule = input->rule;
	const bool any_value = table->terms.kind == ATTRIBUTE_JWT;
	uint32_t term = MAP_NONE;
	for (; value; value = any_value ? value->next : NULL)
		term = (uint32_t)least(term, ps_term_index_best(&table->terms, value, &input->match->search));
	if (term == MAP_NONE)
		return;
	const bool is_untrusted = table->terms.kind == ATTRIBUTE_IP && input->match->untrusted_proxy;
	if (is_untrusted && !is_stricter(&rule->limits[table->limits[term]], &rule->limits[input->limit_index]))
		return;
	input->limit_index = table->limits[term];
	input->is_listed = table == rule->overrides;
}

void ps_input_read_overrides(struct rule_input *input)
{
	apply_limit_table(input, input->rule->overrides, input->key_value);
}

bool ps_input_read_tier(struct rule_input *input)
{
	const struct limit_table *tiers = input->rule->tiers;
	const struct attribute_value *value;
	if (tiers->terms.kind == ATTRIBUTE_JWT)
		value = sent_values(input->match, tiers->attribute);
	else if (!only_value(input, tiers->attribute, &value))
		return false;
	apply_limit_table(input, tiers, value);
	return true;
}

/* Whether the key has the address of an untrusted proxy in it. */
static bool key_is_untrusted(const struct rule_input *input)
{
	bool is_untrusted = false;
	for (size_t i = 0; input->match->untrusted_proxy && i < input->rule->public.key_count; i++)
		is_untrusted |= input->match->matcher->attributes.kinds[input->rule->key[i]] == ATTRIBUTE_IP;
	return is_untrusted;
}

NOINLINE bool ps_input_read_terms(struct rule_input *input, struct key_terms *terms)
{
	const struct rule *rule = input->rule;
	const struct own_limit_settings *own = rule->own_limit;
	const struct attribute_value *count = NULL, *date = NULL;
	if (own && ((own->count_attribute != NO_ATTRIBUTE && !only_value(input, own->count_attribute, &count)) ||
	            (own->date_attribute != NO_ATTRIBUTE && !only_value(input, own->date_attribute, &date))))
		return false;
	const char *problem = date ? ps_parse_billing_date(rule, date->exact, &terms->billing_day) : NULL;
	if (problem)
		return reject_input(input, own->date_attribute, problem);
	terms->has_billing_day = date;
	terms->has_count = count && !input->is_listed;
	if (terms->has_count && (problem = ps_parse_own_count(rule, count->exact, &terms->count)))
		return reject_input(input, own->count_attribute, problem);
	uint64_t standing;
	if (rule->standing && ps_standing_limit(rule, input->key, &standing) && !ps_own_count_problem(rule, standing) &&
	    (!key_is_untrusted(input) || standing <= rule->limits[input->limit_index].count)) {
		terms->has_count = true;
		terms->count = standing;
	}
	if (terms->has_count)
		input->limit_index = 0;
	return true;
}

uint32_t ps_input_key_override(const struct rule_input *input)
{
	const struct rule *rule = input->rule;
	const uint32_t index = rule->key_override_count ? ps_key_override_limit(rule, input->key) : MAP_NONE;
	const bool is_untrusted = index != MAP_NONE && key_is_untrusted(input);
	const uint32_t otherwise = input->limit_index ? input->limit_index : rule->default_limit;
	return !is_untrusted || is_stricter(&rule->limits[index], &rule->limits[otherwise]) ? index : MAP_NONE;
}

void ps_input_read_priority(struct rule_input *input, const struct penstock_limit *limit)
{
	const struct rule *rule = input->rule;
	uint32_t share = 0;
	size_t rank = 0;
	while (rank < rule->priority_count && !ps_match_grants(input->match, rule->priorities[rank].selector))
		share += rule->priorities[rank++].share;
	input->has_priority = rank < rule->priority_count;
	const uint64_t capacity = limit_capacity(limit);
	input->reserve = share;
	input->headroom = share && capacity != PENSTOCK_UNLIMITED ? share_of(capacity, share) : 0;
}
