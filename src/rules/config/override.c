#include "rules/config/override.h"

#include <assert.h>
#include <stdlib.h>

#include "rules/config/key_format.h"
#include "rules/config/read.h"

const struct penstock_rule *ps_rules_find(const struct penstock_rules *rules, const char *name)
{
	for (size_t i = 0; i < rules->count; i++)
		if (!strcmp(rules->rules[i].public.name, name))
			return &rules->rules[i].public;
	return NULL;
}

struct penstock_text ps_operator_value(const char *attribute, const char *text)
{
	struct penstock_text value = penstock_text(text);
	return ps_attribute_kind(penstock_text(attribute)) == ATTRIBUTE_IP ? text_cut(&value, '/') : value;
}

struct penstock_text ps_key_of_values(const struct penstock_rule *rule, const char *const *values, struct arena *arena)
{
	const struct attribute_value *normal[KEY_ATTRIBUTES_MAX] = { 0 };
	for (size_t i = 0; i < rule->key_count; i++)
		normal[i] = ps_value_new(arena, key_kind(rule_of(rule), ps_attribute_kind(penstock_text(rule->key[i]))),
		                         ps_operator_value(rule->key[i], values[i]));
	return key_build(rule_of(rule), normal, rule->key_count, arena);
}

struct penstock_rules *ps_rules_derive(struct penstock_rules *base)
{
	struct penstock_rules *rules = malloc(sizeof(*rules));
	if (!rules)
		return NULL;
	base->references++;
	*rules = (struct penstock_rules){ .references = 1,
		                          .base = base,
		                          .redis_section = base->redis_section,
		                          .has_redis = base->has_redis,
		                          .matcher = base->matcher,
		                          .prefilter = base->prefilter,
		                          .count = base->count,
		                          .keyed_count = base->keyed_count,
		                          .pass_rooms = base->pass_rooms,
		                          .pass_room_count = base->pass_room_count,
		                          .has_operator_limits = base->has_operator_limits,
		                          .refuses_unmatched = base->refuses_unmatched,
		                          .memory_bytes = base->memory_bytes,
		                          .common_bytes = base->common_bytes,
		                          .store_bytes = base->store_bytes };
	rules->rules = ps_arena_zeroed(&rules->arena, base->count, sizeof(*rules->rules));
	if (!rules->rules) {
		penstock_rules_free(rules);
		return NULL;
	}
	for (size_t i = 0; i < base->count; i++) {
		rules->rules[i] = base->rules[i];
		rules->rules[i].shared.rule = &rules->rules[i].public;
	}
	return rules;
}

static bool read_limit(struct penstock_rules *rules, struct rule *rule, const struct limit_override *override,
                       struct penstock_limit *limit, struct penstock_error *error)
{
	const char *name = !rule->has_rate                             ? "concurrency"
	                   : rule->limits->algorithm == PENSTOCK_TOTAL ? "total"
	                                                               : "rate";
	const struct yaml_node items[] = {
		{ .name = name, .text = override->limit, .kind = YAML_TEXT },
		{ .name = "capacity", .text = override->capacity, .kind = YAML_TEXT },
	};
	const struct yaml_node entry = { .items = items, .count = override->capacity ? 2 : 1, .kind = YAML_MAP };
	if (!rule->has_rate && (!rule->guard->has_gate || rule->guard->gate.limit == PENSTOCK_AUTO))
		return ps_yaml_fail(&entry, error, "`%s` has no rate or fixed concurrency to override",
		                    rule->public.name);
	return ps_rule_read_other_limit(&(struct rule_reader){ rules, rule, .error = error }, &entry, limit);
}

/* Give a derived rule its own copy of the limits, with room for overrides. */
static bool copy_limits(struct penstock_rules *rules, struct rule *rule)
{
	if (rule->limits != rules->base->rules[rule->public.index].limits)
		return true;
	struct penstock_limit *limits =
	        ps_arena_zeroed(&rules->arena, rule->limit_count + OVERRIDES_MAX, sizeof(*limits));
	rule->inherits_until_ns = ps_arena_zeroed(&rules->arena, OVERRIDES_MAX, sizeof(int64_t));
	if (!limits || !rule->inherits_until_ns)
		return false;
	rule->shared.limits = rule->limits = memcpy(limits, rule->limits, rule->limit_count * sizeof(*limits));
	return true;
}

/* Returns: when a limit that began at since_ns would have forgotten all use from before then. */
static int64_t first_period_end(const struct penstock_limit *limit, int64_t since_ns)
{
	if (limit->calendar)
		return limit->calendar->window_end(limit->calendar, since_ns);
	const bool is_aligned = limit->algorithm == PENSTOCK_FIXED_WINDOW && !limit->from_first_request;
	return since_ns + limit_lifetime_ns(limit) - (is_aligned ? since_ns % limit->period_ns : 0);
}

#define HASH_NAME_BYTES (1 + KEY_BYTES)

/* A name for a key's hash in key_override_limits. It starts with a zero byte, so it cannot equal a key. */
static struct penstock_text name_of_hash(struct key hash, char name[HASH_NAME_BYTES])
{
	wire_put_key(wire_put(name, 0, 1), hash);
	return (struct penstock_text){ name, HASH_NAME_BYTES };
}

uint32_t ps_key_override_limit(const struct rule *rule, struct penstock_text key)
{
	const uint32_t index = ps_map_get(&rule->key_override_limits, key);
	char name[HASH_NAME_BYTES];
	if (index != MAP_NONE || !rule->key_override_secret)
		return index;
	return ps_map_get(&rule->key_override_limits,
	                  name_of_hash(ps_key_hash(rule->key_override_secret, key.bytes, key.length), name));
}

/* Returns: the index of the key's limit, or MAP_NONE if memory ran out. */
static uint32_t override_key(struct penstock_rules *rules, struct rule *rule, const struct limit_override *override)
{
	const struct key_digest *digest = override->digest;
	const struct penstock_text key = override->key;
	char name[HASH_NAME_BYTES];
	if (digest && !rule->key_override_secret) {
		struct key_secret *secret = ps_arena_take(&rules->arena, sizeof(*secret));
		if (!secret)
			return MAP_NONE;
		*secret = digest->secret;
		rule->key_override_secret = secret;
	}
	const uint32_t index = ps_map_add(&rule->key_override_limits, &rules->arena,
	                                  digest ? name_of_hash(digest->hash, name) : key, (uint32_t)rule->limit_count);
	if (index != rule->limit_count)
		return index;
	const char *bytes = ps_arena_copy(&rules->arena, key);
	struct key_override *key_override =
	        bytes ? ARENA_APPEND(&rules->arena, rule->key_overrides, rule->key_override_count) : NULL;
	if (!key_override)
		return MAP_NONE;
	*key_override = (struct key_override){ { bytes, key.length }, index };
	rule->shared.limit_count = ++rule->limit_count;
	return index;
}

/* Returns: the index for a limit that takes the place of the rule's own. */
static uint32_t replace_default(struct rule *rule, const struct penstock_limit *limit)
{
	if (!rule->default_limit && override_counts_apart(limit, rule->limits)) {
		rule->default_limit = (uint32_t)rule->limit_count;
		rule->shared.limit_count = ++rule->limit_count;
	}
	return rule->default_limit;
}

bool ps_rules_override(struct penstock_rules *derived, const struct limit_override *override,
                       struct penstock_error *error)
{
	assert(derived->base && override->rule->index < derived->count);
	struct rule *rule = &derived->rules[override->rule->index];
	struct penstock_limit limit = { 0 };
	if (!read_limit(derived, rule, override, &limit, error))
		return false;
	if (!copy_limits(derived, rule))
		return ps_out_of_memory(error);
	const uint32_t index = override->key.length || override->digest ? override_key(derived, rule, override)
	                                                                : replace_default(rule, &limit);
	if (index == MAP_NONE)
		return ps_out_of_memory(error);
	assert(index < rule->file_limit_count + OVERRIDES_MAX);
	rule->limits[index] = limit;
	if (index >= rule->file_limit_count && limit.algorithm && limit_counts(&limit))
		rule->inherits_until_ns[index - rule->file_limit_count] =
		        first_period_end(&limit, override->since_unix_ns);
	derived->has_operator_limits |= rule->limit_count > rule->file_limit_count;
	return true;
}
