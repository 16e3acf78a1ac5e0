/* The first stage: which rules cover a request, and what it asks of each. Nothing is charged here. */
#include <errno.h>
#include <stdio.h>

#include "rules/engine.h"
#include "rules/guard/escort.h"
#include "rules/key_text.h"
#include "rules/room/visit.h"
#include "rules/state/override.h"
#include "rules/text.h"

static const char SENT_TWICE[] = "was sent twice, with different values";

/* What a request asks of one rule, or why it cannot. */
struct demand {
	const struct rule *rule;
	struct match_state *match;
	struct penstock_text key;
	const struct value *key_value; /* of its first attribute */
	uint32_t limit_index;
	uint64_t cost;
	uint32_t reserve;
	uint64_t headroom;
	bool has_priority;
	bool is_singled_out; /* the rule need not cover the request, which then brings its param.* itself */

	uint32_t culprit; /* an attribute, or NO_ATTRIBUTE for the request's cost */
	const char *problem;
};

static bool object(struct demand *demand, uint32_t culprit, const char *problem)
{
	demand->culprit = culprit;
	demand->problem = problem;
	return false;
}

OUT_OF_LINE static bool same_value(const struct rule *rule, const struct value *first, const struct value *second)
{
	struct ip blocks[2];
	return first->is_ip == second->is_ip &&
	       text_equal(key_part(rule, first, &blocks[0]), key_part(rule, second, &blocks[1]));
}

/* Set *value to the attribute's one value, or to NULL if it has none. */
static bool only_value(struct demand *demand, uint32_t attribute, const struct value **value)
{
	*value = demand->is_singled_out ? sent_values(demand->match, attribute)
	                                : match_values(demand->match, demand->rule->selector, attribute);
	for (const struct value *other = *value ? (*value)->next : NULL; other; other = other->next)
		if (!other->is_second_reading && !same_value(demand->rule, *value, other))
			return object(demand, attribute, SENT_TWICE);
	return true;
}

static bool build_key(struct demand *demand, size_t count, struct arena *arena)
{
	const struct rule *rule = demand->rule;
	const struct value *values[KEY_ATTRIBUTES_MAX];
	for (size_t i = 0; i < count; i++)
		if (!only_value(demand, rule->key[i], &values[i]))
			return false;
	demand->key_value = count ? values[0] : NULL;
	demand->key = key_build(rule, values, count, arena);
	return true;
}

OUT_OF_LINE const char *ps_rule_cost(const struct rule *rule, const struct penstock_request *request,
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

static bool find_cost(struct demand *demand, const struct penstock_request *request)
{
	const uint32_t attribute = demand->rule->cost_attribute;
	const struct value *value = NULL;
	if (demand->rule->usual_cost && !request->cost.units && !request->look_only) {
		demand->cost = demand->rule->usual_cost;
		return true;
	}
	if (attribute != NO_ATTRIBUTE && !only_value(demand, attribute, &value))
		return false;
	const char *problem = ps_rule_cost(demand->rule, request, value ? &value->exact : NULL, &demand->cost);
	return !problem || object(demand, attribute, problem);
}

static bool is_stricter(const struct penstock_limit *limit, const struct penstock_limit *other)
{
	return compare_rates(limit->count, limit->period_ns, other->count, other->period_ns) <= 0 &&
	       limit_capacity(limit) <= limit_capacity(other);
}

/* Take the limit that the table gives the request, if any. Of a verified token's several values, the one that comes
 * first in the table counts. An untrusted proxy's address can only make the limit stricter. */
static void consult(struct demand *demand, const struct limit_table *table, const struct value *value)
{
	const struct rule *rule = demand->rule;
	const bool any_value = table->terms.kind == ATTRIBUTE_JWT;
	uint32_t term = MAP_NONE;
	for (; value; value = any_value ? value->next : NULL)
		term = (uint32_t)least(term, ps_terms_best(&table->terms, value, &demand->match->search));
	if (term == MAP_NONE)
		return;
	const bool doubted = table->terms.kind == ATTRIBUTE_IP && demand->match->untrusted_proxy;
	if (!doubted || is_stricter(&rule->limits[table->limits[term]], &rule->limits[demand->limit_index]))
		demand->limit_index = table->limits[term];
}

static bool consult_tiers(struct demand *demand)
{
	const struct limit_table *tiers = demand->rule->tiers;
	const struct value *value;
	if (tiers->terms.kind == ATTRIBUTE_JWT)
		value = sent_values(demand->match, tiers->attribute);
	else if (!only_value(demand, tiers->attribute, &value))
		return false;
	consult(demand, tiers, value);
	return true;
}

static void consult_pins(struct demand *demand)
{
	const struct rule *rule = demand->rule;
	const uint32_t index = ps_pinned_limit(rule, demand->key);
	if (index == MAP_NONE)
		return;
	bool doubted = false;
	for (size_t i = 0; demand->match->untrusted_proxy && i < rule->public.key_count; i++)
		doubted |= demand->match->matcher->attributes.kinds[rule->key[i]] == ATTRIBUTE_IP;
	if (!doubted || is_stricter(&rule->limits[index], &rule->limits[demand->limit_index]))
		demand->limit_index = index;
}

/* A request must leave what is reserved for each priority above its own. */
static void find_headroom(struct demand *demand)
{
	const struct rule *rule = demand->rule;
	uint32_t share = 0;
	size_t rank = 0;
	while (rank < rule->priority_count && !ps_match_grants(demand->match, rule->priorities[rank].selector))
		share += rule->priorities[rank++].share;
	demand->has_priority = rank < rule->priority_count;
	const uint64_t capacity = limit_capacity(&rule->limits[demand->limit_index]);
	demand->reserve = share;
	demand->headroom = share && capacity != PENSTOCK_UNLIMITED ? share_of(capacity, share) : 0;
}

/* The latest key that was hashed: rules next to each other often have the same one. */
struct hashed_key {
	struct penstock_text key;
	struct key hash;
};

static bool lacks_tier(const struct demand *demand)
{
	return demand->rule->tiers && !sent_values(demand->match, demand->rule->tiers->attribute);
}

static struct charge *add_local(struct penstock_receipt *receipt, const struct demand *demand,
                                struct hashed_key *latest)
{
	const struct penstock_engine *engine = receipt->caller->engine;
	struct ledger *ledger = engine->states[demand->rule->public.index].ledger;
	if (demand->key.length && !text_equal(demand->key, latest->key))
		*latest = (struct hashed_key){ demand->key, engine_key(engine, demand->key) };
	struct charge *charge = &receipt->locals[receipt->local_count];
	if (demand->rule->public.shadow) {
		charge = --receipt->shadows;
		receipt->shadow_count++;
	} else {
		receipt->local_count++;
	}
	charge->ledger = ledger;
	charge->key = demand->key.length ? latest->hash : KEY_OF_ALL;
	charge->limit_index = demand->limit_index;
	charge->cost = demand->cost;
	charge->headroom = demand->headroom;
	if (demand->is_singled_out && lacks_tier(demand))
		charge->limit_index = ps_ledger_limit_index(ledger, charge->key);
	return charge;
}

static struct penstock_store_charge *add_shared(struct penstock_receipt *receipt, const struct demand *demand)
{
	struct penstock_store_charge *charge = &receipt->call.charges[receipt->call.count++];
	*charge = (struct penstock_store_charge){
		.rule = &demand->rule->shared,
		.binding = receipt->caller->uses[demand->rule->public.index].binding,
		.key = demand->key,
		.limit_index = demand->limit_index,
		.cost = demand->cost,
		.headroom = demand->headroom,
		.shadow = demand->rule->public.shadow,
	};
	return charge;
}

static bool add_part(struct penstock_receipt *receipt, struct demand *demand, struct hashed_key *latest)
{
	const struct rule *rule = demand->rule;
	const size_t key_count = rule->public.key_count; /* mostly 1, and then the loops over it are compiled away */
	if (!(key_count == 1 ? build_key(demand, 1, &receipt->arena) : build_key(demand, key_count, &receipt->arena)))
		return false;
	const bool lacks_key = rule->missing_key != MISSING_KEY_SHARE && text_equal(demand->key, KEY_MISSING);
	if (lacks_key && rule->missing_key == MISSING_KEY_SKIP)
		return true;
	if (!find_cost(demand, &receipt->job->request) || (rule->tiers && !consult_tiers(demand)))
		return false;
	if (rule->overrides)
		consult(demand, rule->overrides, demand->key_value);
	if (rule->pin_count)
		consult_pins(demand);
	if (rule->priority_count)
		find_headroom(demand);

	struct part *part = &receipt->parts[receipt->part_count++];
	*part = (struct part){ .rule = rule, .key = { demand->key.bytes, demand->key.length }, .cost = demand->cost };
	if (lacks_key)
		receipt->barred |= !rule->public.shadow;
	else if (receipt->caller->store && rule->is_shared)
		part->shared = add_shared(receipt, demand);
	else if (rule->has_rate)
		part->local = add_local(receipt, demand, latest);
	if (rule->guard && !lacks_key)
		ps_escort_add(receipt, part, demand->limit_index, demand->reserve, demand->has_priority);
	if (rule->room && !receipt->visit && !receipt->looks && !lacks_key && !rule->public.shadow &&
	    !demand->has_priority)
		ps_visit_plan(receipt, part);
	return true;
}

static bool fail_for_memory(struct penstock_receipt *receipt)
{
	ps_answer_failure(receipt->job, -ENOMEM, NULL, "Memory ran out.");
	return false;
}

OUT_OF_LINE static bool reject(struct penstock_receipt *receipt, const struct rule *rule, uint32_t culprit,
                               const char *phrase)
{
	enum {
		PROBLEM_SIZE = 400
	};
	const struct match_state *match = receipt->caller->match;
	char *problem = ps_arena_take(&receipt->arena, PROBLEM_SIZE);
	if (!problem || match->scratch.exhausted)
		return fail_for_memory(receipt);
	snprintf(problem, PROBLEM_SIZE, "%s %s.",
	         culprit == NO_ATTRIBUTE ? "The cost" : match->matcher->attributes.names[culprit].bytes, phrase);
	ps_answer_failure(receipt->job, -EINVAL, rule, problem);
	return false;
}

/* Enforced charges fill `locals` from its start, and shadow ones from its end. */
static bool make_room(struct penstock_receipt *receipt, size_t count)
{
	const size_t shared_count = receipt->caller->store ? 2 * count : 0; /* a rate and its lockout */
	receipt->locals = ps_arena_take(&receipt->arena, count * (sizeof(struct charge) + sizeof(struct part) +
	                                                          sizeof(struct penstock_outcome)) +
	                                                         shared_count * sizeof(struct penstock_store_charge));
	if (!receipt->locals)
		return false;
	receipt->shadows = receipt->locals + count;
	receipt->parts = (void *)receipt->shadows;
	receipt->outcomes = (void *)(receipt->parts + count);
	receipt->call.charges = (void *)(receipt->outcomes + count);
	return true;
}

static const struct rule *matched_rule(const struct penstock_caller *caller, const struct match_state *match,
                                       size_t index)
{
	return &caller->engine->rules->rules[match->matcher->selectors[match->matched.items[index]].owner];
}

/* All the nodes that share a rule must agree on when it is in force. */
OUT_OF_LINE static bool is_on_schedule(const struct penstock_caller *caller, const struct rule *rule,
                                       const struct penstock_request *request)
{
	const struct penstock_store *store = caller->store;
	const bool follows_store = store && store->methods->unix_ns && !request->has_time &&
	                           (rule->is_shared || (rule->guard && rule->guard->lease_ns));
	return rule_is_active(rule, follows_store ? store->methods->unix_ns(store)
	                                          : engine_now(caller->engine, request).unix_ns);
}

bool ps_plan(struct penstock_receipt *receipt)
{
	const struct penstock_caller *caller = receipt->caller;
	const struct penstock_request *request = &receipt->job->request;
	struct match_state *match = caller->match;
	const struct rule *only = rule_of(request->only_rule);
	if (!ps_match_request(match, request))
		return fail_for_memory(receipt);
	const size_t count = only ? 1 : match->matched.count;
	if (!make_room(receipt, count))
		return fail_for_memory(receipt);
	struct hashed_key latest = { 0 };
	for (size_t i = 0; i < count; i++) {
		const struct rule *rule = only ? only : matched_rule(caller, match, i);
		if (rule->active && !only && !is_on_schedule(caller, rule, request))
			continue;
		struct demand demand = { .rule = rule, .match = match, .is_singled_out = only };
		if (!add_part(receipt, &demand, &latest) && (only || !rule->public.shadow))
			return reject(receipt, rule, demand.culprit, demand.problem);
	}
	if (receipt->arena.exhausted || match->scratch.exhausted)
		return fail_for_memory(receipt);
	if (receipt->local_count <= LEDGER_CHARGES_MAX)
		return true;
	ps_answer_failure(receipt->job, -EINVAL, NULL, "More than 256 rules cover this request.");
	return false;
}

unsigned penstock_request_needs(struct penstock_caller *caller, const struct penstock_request *request)
{
	struct match_state *match = caller->early_match;
	if (!match)
		return 0;
	if (!ps_match_request(match, request))
		return PENSTOCK_NEEDS_BODY | PENSTOCK_NEEDS_JWT;
	unsigned needs = 0;
	for (size_t i = 0; i < match->matched.count; i++) {
		const struct rule *rule = matched_rule(caller, match, i);
		if (!rule->active || is_on_schedule(caller, rule, request))
			needs |= rule->needs;
	}
	return needs;
}
