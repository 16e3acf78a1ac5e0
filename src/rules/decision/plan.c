/* The first stage: which rules cover a request, and what it asks of each. Nothing is charged here. */
#include <errno.h>
#include <stdio.h>

#include "rules/config/key_format.h"
#include "rules/config/override.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/room_stage.h"

static const char SENT_TWICE[] = "was sent twice, with different values";

/* What a request asks of one rule, or why it cannot. */
struct rule_input {
	const struct rule *rule;
	struct match_state *match;
	struct penstock_text key;
	const struct attribute_value *key_value; /* of its first attribute */
	uint32_t limit_index;
	uint64_t cost;
	uint32_t reserve;
	uint64_t headroom;
	bool has_priority;
	bool is_key_operation;
	bool is_only_rule; /* the rule need not cover the request, which then brings its param.* itself */

	uint32_t culprit; /* an attribute, or NO_ATTRIBUTE for the request's cost */
	const char *problem;
};

static bool reject_input(struct rule_input *demand, uint32_t culprit, const char *problem)
{
	demand->culprit = culprit;
	demand->problem = problem;
	return false;
}

NOINLINE static bool same_value(const struct rule *rule, const struct attribute_value *first,
                                const struct attribute_value *second)
{
	struct ip blocks[2];
	return first->is_ip == second->is_ip &&
	       text_equal(key_part(rule, first, &blocks[0]), key_part(rule, second, &blocks[1]));
}

/* Set *value to the attribute's one value, or to NULL if it has none. */
static bool only_value(struct rule_input *demand, uint32_t attribute, const struct attribute_value **value)
{
	*value = demand->is_only_rule ? sent_values(demand->match, attribute)
	                              : match_values(demand->match, demand->rule->selector, attribute);
	for (const struct attribute_value *other = *value ? (*value)->next : NULL; other; other = other->next)
		if (!other->is_second_reading && !same_value(demand->rule, *value, other))
			return reject_input(demand, attribute, SENT_TWICE);
	return true;
}

static bool build_key(struct rule_input *demand, size_t count, struct arena *arena)
{
	const struct rule *rule = demand->rule;
	const struct attribute_value *values[KEY_ATTRIBUTES_MAX];
	for (size_t i = 0; i < count; i++)
		if (!only_value(demand, rule->key[i], &values[i]))
			return false;
	demand->key_value = count ? values[0] : NULL;
	demand->key = key_build(rule, values, count, arena);
	return true;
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

static bool find_cost(struct rule_input *demand, const struct penstock_request *request)
{
	const uint32_t attribute = demand->rule->cost_attribute;
	const struct attribute_value *value = NULL;
	if (demand->rule->unit_cost && !request->cost.units && !request->look_only) {
		demand->cost = demand->rule->unit_cost;
		return true;
	}
	if (attribute != NO_ATTRIBUTE && !only_value(demand, attribute, &value))
		return false;
	const char *problem = ps_rule_cost(demand->rule, request, value ? &value->exact : NULL, &demand->cost);
	return !problem || reject_input(demand, attribute, problem);
}

static bool is_stricter(const struct penstock_limit *limit, const struct penstock_limit *other)
{
	return compare_rates(limit->count, limit->period_ns, other->count, other->period_ns) <= 0 &&
	       limit_capacity(limit) <= limit_capacity(other);
}

/* Take the limit that the table gives the request, if any. Of a verified token's several values, the one that comes
 * first in the table counts. An untrusted proxy's address can only make the limit stricter. */
static void consult(struct rule_input *demand, const struct limit_table *table, const struct attribute_value *value)
{
	const struct rule *rule = demand->rule;
	const bool any_value = table->terms.kind == ATTRIBUTE_JWT;
	uint32_t term = MAP_NONE;
	for (; value; value = any_value ? value->next : NULL)
		term = (uint32_t)least(term, ps_term_index_best(&table->terms, value, &demand->match->search));
	if (term == MAP_NONE)
		return;
	const bool doubted = table->terms.kind == ATTRIBUTE_IP && demand->match->untrusted_proxy;
	if (!doubted || is_stricter(&rule->limits[table->limits[term]], &rule->limits[demand->limit_index]))
		demand->limit_index = table->limits[term];
}

static bool consult_tiers(struct rule_input *demand)
{
	const struct limit_table *tiers = demand->rule->tiers;
	const struct attribute_value *value;
	if (tiers->terms.kind == ATTRIBUTE_JWT)
		value = sent_values(demand->match, tiers->attribute);
	else if (!only_value(demand, tiers->attribute, &value))
		return false;
	consult(demand, tiers, value);
	return true;
}

/* Returns: the index of the limit that an operator has given the key itself, or MAP_NONE. */
static uint32_t find_key_override(const struct rule_input *demand)
{
	const struct rule *rule = demand->rule;
	const uint32_t index = rule->key_override_count ? ps_key_override_limit(rule, demand->key) : MAP_NONE;
	bool doubted = false;
	for (size_t i = 0; index != MAP_NONE && demand->match->untrusted_proxy && i < rule->public.key_count; i++)
		doubted |= demand->match->matcher->attributes.kinds[rule->key[i]] == ATTRIBUTE_IP;
	const uint32_t otherwise = demand->limit_index ? demand->limit_index : rule->default_limit;
	return !doubted || is_stricter(&rule->limits[index], &rule->limits[otherwise]) ? index : MAP_NONE;
}

/* A request must leave what is reserved for each priority above its own. */
static void find_headroom(struct rule_input *demand)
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

static struct rule_part *begin_part(struct penstock_receipt *receipt, const struct rule_input *demand)
{
	struct rule_part *part = &receipt->parts[receipt->part_count++];
	*part = (struct rule_part){ .rule = demand->rule,
		                    .key = { demand->key.bytes, demand->key.length },
		                    .cost = demand->cost,
		                    .decision = &ps_never,
		                    .limit_index = demand->limit_index };
	return part;
}

static struct key hash_of(const struct penstock_receipt *receipt, struct penstock_text key, struct hashed_key *latest)
{
	if (key.length && !text_equal(key, latest->key))
		*latest = (struct hashed_key){ key, engine_key(receipt->caller->engine, key) };
	return key.length ? latest->hash : GLOBAL_KEY;
}

static void add_local(struct penstock_receipt *receipt, struct rule_part *part, struct keyed_limiter *keyed_limiter,
                      struct key key, uint64_t headroom)
{
	struct charge *charge = &receipt->locals[receipt->local_count];
	if (part_is_enforced(part)) {
		receipt->local_count++;
	} else {
		charge = --receipt->shadows;
		receipt->shadow_count++;
	}
	charge->keyed_limiter = keyed_limiter;
	charge->key = key;
	charge->limit_index = part->limit_index;
	charge->cost = part->cost;
	charge->headroom = headroom;
	part->local = charge;
	part->decision = &charge->decision;
	if (UNLIKELY(ps_keyed_limiter_is_nearly_full(keyed_limiter)))
		ps_key_quota_plan(receipt, part);
}

static void add_shared(struct penstock_receipt *receipt, struct rule_part *part, struct penstock_text key,
                       uint64_t headroom)
{
	struct penstock_store *store = receipt->caller->store;
	part->shared = &receipt->shareds[receipt->shared_count++];
	*part->shared = (struct penstock_store_charge){
		.rule = &part->rule->shared,
		.binding = receipt->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = key,
		.limit_index = part->limit_index,
		.cost = part->cost,
		.headroom = headroom,
		.shadow = !part_is_enforced(part),
	};
	part->decision = &part->shared->decision;
	if (store->methods->room && UNLIKELY(store->methods->room(store, part->shared->binding) != SIZE_MAX))
		ps_key_quota_plan(receipt, part);
}

/* ---- Keys whose limit is an operator's, or counts nothing ---- */

/* No key goes on with a zero where another ends. */
static struct penstock_text key_apart(struct penstock_text key, struct arena *arena)
{
	static const char suffix[] = "\0apart";
	char *bytes = ps_arena_take(arena, key.length + sizeof(suffix));
	if (!bytes)
		return key;
	memcpy(mempcpy(bytes, key.bytes, key.length), suffix, sizeof(suffix));
	return (struct penstock_text){ bytes, key.length + sizeof(suffix) };
}

/* A key that is named by its hash is not known until it comes, so its use is moved only then. */
static void add_charge(struct penstock_receipt *receipt, struct rule_part *part, uint64_t headroom,
                       struct hashed_key *latest)
{
	const struct rule_state *state = part_state(receipt, part);
	if (!rule_is_local(receipt->caller->engine, part->rule)) {
		add_shared(receipt, part,
		           part->limiter == LIMITER_SEPARATE ? key_apart(part->key, &receipt->arena) : part->key,
		           headroom);
		return;
	}
	const struct key key = hash_of(receipt, part->key, latest);
	if (part->limiter == LIMITER_MAIN && ps_key_is_overridden(state, key))
		part->limiter = LIMITER_KEY_OVERRIDES;
	if (!state_needs(state, part->limiter))
		return;
	struct keyed_limiter *keyed_limiter = state->limiters[part->limiter]->keyed_limiter;
	if (part->limiter == LIMITER_KEY_OVERRIDES && state->keyed_limiter && limit_counts(part_limit(part)))
		ps_keyed_limiter_move(state->keyed_limiter, keyed_limiter, key, part->limit_index,
		                      engine_now(receipt->caller->engine, &receipt->job->request));
	add_local(receipt, part, keyed_limiter, key, headroom);
}

static struct rule_part *add_rate(struct penstock_receipt *receipt, struct rule_input *demand,
                                  enum limiter_kind limiter, struct hashed_key *latest)
{
	if (demand->rule->priority_count)
		find_headroom(demand);
	struct rule_part *part = begin_part(receipt, demand);
	part->limiter = (uint8_t)limiter;
	const struct penstock_limit *limit = part_limit(part);
	if (!demand->rule->has_rate)
		return part;
	if (limit_counts(limit) || demand->is_key_operation)
		add_charge(receipt, part, demand->headroom, latest);
	else if (limit->count)
		part->decision = &ps_allow_unlimited;
	else
		receipt->is_refused |= part_is_enforced(part);
	return part;
}

NOINLINE static struct rule_part *add_unusual_part(struct penstock_receipt *receipt, struct rule_input *demand,
                                                   struct hashed_key *latest)
{
	const struct rule *rule = demand->rule;
	const uint32_t file_index = demand->limit_index, key_override = find_key_override(demand);
	demand->limit_index = key_override != MAP_NONE ? key_override : file_index ? file_index : rule->default_limit;
	const bool is_apart = demand->limit_index != file_index &&
	                      override_counts_apart(&rule->limits[demand->limit_index], &rule->limits[file_index]);
	struct rule_part *part = add_rate(receipt, demand,
	                                  is_apart                   ? LIMITER_SEPARATE
	                                  : key_override != MAP_NONE ? LIMITER_KEY_OVERRIDES
	                                                             : LIMITER_MAIN,
	                                  latest);
	if (is_apart && (demand->is_key_operation || part_limit(part)->count)) {
		struct rule_part *hidden = begin_part(receipt, demand);
		hidden->limit_index = file_index;
		hidden->is_hidden = true;
		add_charge(receipt, hidden, 0, latest);
	}
	const bool may_inherit = is_apart && limit_counts(part_limit(part));
	if ((may_inherit || part_state(receipt, part)->former_until_ns) && ps_slow_path(receipt))
		receipt->slow->has_earlier_use = true;
	return part;
}

/* An operator who looks a key up need not know its tier. */
NOINLINE static void recall_tier(const struct penstock_receipt *receipt, struct rule_input *demand)
{
	struct keyed_limiter *keyed_limiter = receipt->caller->engine->states[demand->rule->public.index].keyed_limiter;
	if (keyed_limiter && !sent_values(demand->match, demand->rule->tiers->attribute))
		demand->limit_index = ps_keyed_limiter_limit_index(
		        keyed_limiter, hash_of(receipt, demand->key, &(struct hashed_key){ 0 }));
}

/* ---- Any key ---- */

static struct rule_part *add_usual_part(struct penstock_receipt *receipt, struct rule_input *demand,
                                        struct keyed_limiter *keyed_limiter, struct hashed_key *latest)
{
	if (demand->rule->priority_count)
		find_headroom(demand);
	struct rule_part *part = begin_part(receipt, demand);
	if (keyed_limiter)
		add_local(receipt, part, keyed_limiter, hash_of(receipt, demand->key, latest), demand->headroom);
	else if (demand->rule->has_rate)
		add_shared(receipt, part, demand->key, demand->headroom);
	return part;
}

static bool add_part(struct penstock_receipt *receipt, struct rule_input *demand, struct hashed_key *latest)
{
	const struct rule *rule = demand->rule;
	const struct penstock_request *request = &receipt->job->request;
	const size_t key_count = rule->public.key_count; /* mostly 1, and then the loops over it are compiled away */
	if (!(key_count == 1 ? build_key(demand, 1, &receipt->arena) : build_key(demand, key_count, &receipt->arena)))
		return false;
	const bool lacks_key = rule->missing_key != MISSING_KEY_SHARE && text_equal(demand->key, KEY_MISSING);
	if (lacks_key && rule->missing_key == MISSING_KEY_SKIP)
		return true;
	if (!find_cost(demand, request) || (rule->tiers && !consult_tiers(demand)))
		return false;
	if (rule->tiers && demand->is_only_rule)
		recall_tier(receipt, demand);
	if (rule->overrides)
		consult(demand, rule->overrides, demand->key_value);
	if (lacks_key) {
		begin_part(receipt, demand);
		receipt->is_refused |= !rule->public.shadow;
		return true;
	}

	const struct rule_state *state = &receipt->caller->engine->states[rule->public.index];
	struct rule_part *part = LIKELY(state->is_simple)
	                                 ? add_usual_part(receipt, demand, state->keyed_limiter, latest)
	                                 : add_unusual_part(receipt, demand, latest);
	if (rule->guard)
		ps_guard_plan(receipt, part, demand->reserve, demand->has_priority);
	if (state->queues && request->waits && !receipt->is_read_only && part->cost &&
	    limit_can_delay(part_limit(part)))
		ps_wait_plan(receipt, part);
	if (rule->room && !receipt->is_read_only && !rule->public.shadow && !demand->has_priority)
		ps_room_plan(receipt, part);
	return true;
}

NOINLINE struct slow_path *ps_slow_path(struct penstock_receipt *receipt)
{
	if (!receipt->slow && (receipt->slow = ps_arena_take(&receipt->arena, sizeof(struct slow_path))))
		*receipt->slow = (struct slow_path){ .receipt = receipt };
	return receipt->slow;
}

const struct penstock_text *ps_find_attribute(const struct penstock_request *request, const char *name)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (text_is(request->attributes[i].name, name))
			return &request->attributes[i].value;
	return NULL;
}

static bool fail_for_memory(struct penstock_receipt *receipt)
{
	ps_answer_failure(receipt->job, -ENOMEM, NULL, "Memory ran out.");
	return false;
}

NOINLINE static bool reject(struct penstock_receipt *receipt, const struct rule *rule, uint32_t culprit,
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
	count <<= receipt->caller->engine->rules->has_operator_limits;      /* each may bring a hidden part */
	const size_t shared_count = receipt->caller->store ? 2 * count : 0; /* a rate and its lockout */
	receipt->locals = ps_arena_take(&receipt->arena, count * (sizeof(struct charge) + sizeof(struct rule_part) +
	                                                          sizeof(struct penstock_outcome)) +
	                                                         shared_count * sizeof(struct penstock_store_charge));
	if (!receipt->locals)
		return false;
	receipt->shadows = receipt->locals + count;
	receipt->parts = (void *)receipt->shadows;
	receipt->outcomes = (void *)(receipt->parts + count);
	receipt->shareds = (void *)(receipt->outcomes + count);
	return true;
}

static const struct rule *matched_rule(const struct penstock_caller *caller, const struct match_state *match,
                                       size_t index)
{
	return &caller->engine->rules->rules[match->matcher->selectors[match->matched.items[index]].owner];
}

/* All the nodes that share a rule must agree on when it is in force. */
NOINLINE static bool is_on_schedule(const struct penstock_caller *caller, const struct rule *rule,
                                    const struct penstock_request *request)
{
	const struct penstock_store *store = caller->store;
	const bool follows_store = store && store->methods->unix_ns && !request->has_time &&
	                           (rule->is_shared || (rule->guard && rule->guard->lease_ns));
	return rule_is_active(rule, follows_store ? store->methods->unix_ns(store)
	                                          : engine_now(caller->engine, request).unix_ns);
}

bool ps_plan(struct penstock_receipt *receipt, bool is_key_operation)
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
		struct rule_input demand = {
			.rule = rule, .match = match, .is_key_operation = is_key_operation, .is_only_rule = only
		};
		if (!add_part(receipt, &demand, &latest) && (only || !rule->public.shadow))
			return reject(receipt, rule, demand.culprit, demand.problem);
	}
	if (caller->engine->is_replaced)
		ps_slow_path(receipt);
	if (receipt->arena.exhausted || match->scratch.exhausted)
		return fail_for_memory(receipt);
	if (receipt->local_count <= KEYED_LIMITER_CHARGES_MAX)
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
