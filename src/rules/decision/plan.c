/* The first stage: which rules cover a request, and what it asks of each. Nothing is charged here. */
#include <errno.h>
#include <stdio.h>

#include "rules/config/key_format.h"
#include "rules/config/override.h"
#include "rules/config/own_limit.h"
#include "rules/config/standing_limits.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/trace.h"

#define PROBLEM_SIZE 400
#define DEFAULT_OPEN_NS PENSTOCK_MINUTE

/* What a request asks of one rule: its key, limit and cost, or what is wrong with them. */
struct rule_input {
	const struct rule *rule;
	struct match_state *match;
	struct penstock_text key;
	const struct attribute_value *key_value; /* of its first attribute */
	uint32_t limit_index;
	bool is_listed; /* the file's `overrides` name its key */
	struct key_terms terms;
	uint64_t cost;
	uint32_t reserve;
	uint64_t headroom;
	bool has_priority;
	bool is_key_operation;
	bool is_only_rule; /* only_rule: it need not cover the request, which then supplies param.* itself */

	uint32_t bad_attribute; /* an attribute, or NO_ATTRIBUTE for the request's cost */
	const char *problem;
};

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

static bool find_cost(struct rule_input *input, const struct penstock_request *request)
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

static bool apply_tiers(struct rule_input *input)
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

/* Read `limit_from` and `billing_date`, and look for a standing override. That outranks the file's `overrides`, which
 * outrank `limit_from`, which outranks a tier. */
NOINLINE static bool find_terms(struct rule_input *input)
{
	const struct rule *rule = input->rule;
	const struct own_limit_settings *own = rule->own_limit;
	struct key_terms *terms = &input->terms;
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

/* Returns: the index of the limit that an operator has given the key itself, or MAP_NONE. */
static uint32_t find_key_override(const struct rule_input *input)
{
	const struct rule *rule = input->rule;
	const uint32_t index = rule->key_override_count ? ps_key_override_limit(rule, input->key) : MAP_NONE;
	const bool is_untrusted = index != MAP_NONE && key_is_untrusted(input);
	const uint32_t otherwise = input->limit_index ? input->limit_index : rule->default_limit;
	return !is_untrusted || is_stricter(&rule->limits[index], &rule->limits[otherwise]) ? index : MAP_NONE;
}

/* A request must leave what is reserved for each priority above its own. */
static void find_headroom(struct rule_input *input, const struct penstock_limit *limit)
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

/* The latest key that was hashed: rules next to each other often have the same one. */
struct hashed_key {
	struct penstock_text key;
	struct key hash;
};

static struct rule_part *begin_part(struct evaluation *eval, const struct rule_input *input)
{
	struct rule_part *part = &eval->parts[eval->part_count++];
	*part = (struct rule_part){ .rule = input->rule,
		                    .key = { input->key.bytes, input->key.length },
		                    .cost = input->cost,
		                    .decision = &ps_never,
		                    .limit_index = input->limit_index };
	return part;
}

static struct key hash_of(const struct evaluation *eval, struct penstock_text key, struct hashed_key *latest)
{
	if (key.length && !text_equal(key, latest->key))
		*latest = (struct hashed_key){ key, engine_key(eval->caller->engine, key) };
	return key.length ? latest->hash : GLOBAL_KEY;
}

static void add_local(struct evaluation *eval, struct rule_part *part, struct keyed_limiter *keyed_limiter,
                      struct key key, uint64_t headroom)
{
	struct charge *charge = &eval->locals[eval->local_count];
	if (part_is_enforced(part)) {
		eval->local_count++;
	} else {
		charge = --eval->shadows;
		eval->shadow_count++;
	}
	charge_init(charge, keyed_limiter, key, part->cost);
	charge->limit_index = part->limit_index;
	charge->headroom = headroom;
	charge->max_wait_ns = eval->job->request.max_wait_ns;
	part->local = charge;
	part->decision = &charge->decision;
	if (UNLIKELY(ps_keyed_limiter_is_nearly_full(keyed_limiter)))
		ps_key_quota_plan(eval, part);
}

static void add_shared(struct evaluation *eval, struct rule_part *part, struct penstock_text key, uint64_t headroom)
{
	struct penstock_store *store = eval->caller->store;
	part->shared = &eval->shareds[eval->shared_count++];
	*part->shared = (struct penstock_store_charge){
		.rule = &part->rule->shared,
		.binding = eval->caller->uses[part->rule->public.index].bindings[BINDING_RATE],
		.key = key,
		.limit_index = part->limit_index,
		.cost = part->cost,
		.headroom = headroom,
		.shadow = !part_is_enforced(part),
		.needs_fresh = eval->job->request.details,
		.max_wait_ns = eval->job->request.max_wait_ns,
	};
	part->decision = &part->shared->decision;
	if (store->methods->room && UNLIKELY(store->methods->room(store, part->shared->binding) != SIZE_MAX))
		ps_key_quota_plan(eval, part);
}

/* ---- Rules with overrides by operators, own limits, totals, limits of 0 or unlimited, or a former scope ---- */

/* An override that counts separately adds a suffix. That starts with a NUL, so it collides with no real key. */
struct penstock_text ps_key_in_store(struct penstock_text key, enum limiter_kind kind, struct arena *arena)
{
	static const char suffix[] = "\0apart";
	char *bytes = kind == LIMITER_SEPARATE ? ps_arena_take(arena, key.length + sizeof(suffix)) : NULL;
	if (!bytes)
		return key;
	memcpy(mempcpy(bytes, key.bytes, key.length), suffix, sizeof(suffix));
	return (struct penstock_text){ bytes, key.length + sizeof(suffix) };
}

/* For how long a total's charge may yet be refunded. With a store, the request's other rules may refuse it after it has
 * been made. */
static int64_t open_time(const struct evaluation *eval, const struct rule_input *input)
{
	const struct guard_settings *guard = input->rule->guard;
	const int64_t asked_ns = earlier(eval->job->request.open_ns, PENSTOCK_PERIOD_MAX);
	const bool may_be_undone = eval->caller->store && !input->is_only_rule && input->match->matched.count > 1;
	return asked_ns > 0 ? asked_ns : may_be_undone || (guard && guard->has_refund) ? DEFAULT_OPEN_NS : 0;
}

/* Give a part's charge what the simple rules never need. */
static void complete_charge(struct evaluation *eval, const struct rule_input *input, struct rule_part *part)
{
	part_pass_own_limit(part);
	const int64_t open_ns = part_limit(part)->algorithm == PENSTOCK_TOTAL ? open_time(eval, input) : 0;
	if (!open_ns || !part_headroom(part) || eval->is_read_only || !ps_slow_path(eval))
		return;
	*(part->local ? &part->local->open_ns : &part->shared->open_ns) = open_ns;
	eval->slow->has_open_charges = true;
}

/* An override that names a key by its hash cannot be applied until the key is seen, so the key's use is moved here. */
static void add_charge(struct evaluation *eval, struct rule_part *part, uint64_t headroom, struct hashed_key *latest)
{
	const struct rule_state *state = part_state(eval, part);
	if (!rule_is_local(eval->caller->engine, part->rule)) {
		add_shared(eval, part, ps_key_in_store(part->key, part->limiter_kind, &eval->arena), headroom);
		return;
	}
	const struct key key = hash_of(eval, part->key, latest);
	if (part->limiter_kind == LIMITER_MAIN && ps_key_is_overridden(state, key))
		part->limiter_kind = LIMITER_KEY_OVERRIDES;
	if (!state_needs(state, part->limiter_kind))
		return;
	struct keyed_limiter *keyed_limiter = state->limiters[part->limiter_kind]->keyed_limiter;
	if (part->limiter_kind == LIMITER_KEY_OVERRIDES && state->keyed_limiter && limit_counts(part_limit(part)))
		ps_keyed_limiter_move(state->keyed_limiter, keyed_limiter, key, part->limit_index,
		                      engine_now(eval->caller->engine, &eval->job->request));
	add_local(eval, part, keyed_limiter, key, headroom);
}

static struct rule_part *add_rate(struct evaluation *eval, struct rule_input *input, enum limiter_kind kind,
                                  struct key_limit *own_limit, struct hashed_key *latest)
{
	struct rule_part *part = begin_part(eval, input);
	part->limiter_kind = (uint8_t)kind;
	part->own_limit = own_limit;
	const struct penstock_limit *limit = part_limit(part);
	if (input->rule->priority_count)
		find_headroom(input, limit);
	if (!input->rule->has_rate)
		return part;
	if (limit_counts(limit) || input->is_key_operation)
		add_charge(eval, part, input->headroom, latest);
	else if (limit->count)
		part->decision = &ps_allow_unlimited;
	else
		eval->is_refused |= part_is_enforced(part);
	complete_charge(eval, input, part);
	return part;
}

NOINLINE static struct rule_part *add_complex_part(struct evaluation *eval, struct rule_input *input,
                                                   struct hashed_key *latest)
{
	const struct rule *rule = input->rule;
	const uint32_t file_index = input->limit_index, key_override = find_key_override(input);
	input->limit_index = key_override != MAP_NONE               ? key_override
	                     : file_index || input->terms.has_count ? file_index
	                                                            : rule->default_limit;
	const bool is_overridden = input->limit_index != file_index;
	struct key_limit *file_own = ps_key_limit_new(rule, file_index, &input->terms, &eval->arena);
	input->terms.has_count = false;
	struct key_limit *own =
	        is_overridden ? ps_key_limit_new(rule, input->limit_index, &input->terms, &eval->arena) : file_own;
	const bool is_separate =
	        is_overridden && override_counts_apart(&rule->limits[input->limit_index],
	                                               file_own ? &file_own->limit : &rule->limits[file_index]);
	struct rule_part *part = add_rate(eval, input,
	                                  is_separate                ? LIMITER_SEPARATE
	                                  : key_override != MAP_NONE ? LIMITER_KEY_OVERRIDES
	                                                             : LIMITER_MAIN,
	                                  own, latest);
	if (is_separate && (input->is_key_operation || part_limit(part)->count)) {
		struct rule_part *hidden = begin_part(eval, input);
		hidden->limit_index = file_index;
		hidden->own_limit = file_own;
		hidden->is_hidden = true;
		add_charge(eval, hidden, 0, latest);
		complete_charge(eval, input, hidden);
	}
	const bool may_inherit = is_separate && limit_counts(part_limit(part));
	if ((may_inherit || part_state(eval, part)->former_until_ns) && ps_slow_path(eval))
		eval->slow->has_earlier_use = true;
	return part;
}

/* An operator may look a key up without giving its tier. The tier of the key's latest request is used then. */
NOINLINE static void recall_tier(const struct evaluation *eval, struct rule_input *input)
{
	struct keyed_limiter *keyed_limiter = eval->caller->engine->states[input->rule->public.index].keyed_limiter;
	if (keyed_limiter && !sent_values(input->match, input->rule->tiers->attribute))
		input->limit_index = ps_keyed_limiter_limit_index(keyed_limiter,
		                                                  hash_of(eval, input->key, &(struct hashed_key){ 0 }));
}

/* ---- All rules ---- */

static struct rule_part *add_simple_part(struct evaluation *eval, struct rule_input *input,
                                         struct keyed_limiter *keyed_limiter, struct hashed_key *latest)
{
	if (input->rule->priority_count)
		find_headroom(input, &input->rule->limits[input->limit_index]);
	struct rule_part *part = begin_part(eval, input);
	if (keyed_limiter)
		add_local(eval, part, keyed_limiter, hash_of(eval, input->key, latest), input->headroom);
	else if (input->rule->has_rate)
		add_shared(eval, part, input->key, input->headroom);
	return part;
}

/* A visitor with a pass is not charged under the rule of its room. Returns: whether the part is complete. */
NOINLINE static bool add_visit_part(struct evaluation *eval, const struct rule_input *input)
{
	const struct penstock_decision *decision = ps_visit_decision(eval, input->rule);
	if (!decision)
		return false;
	struct rule_part *part = begin_part(eval, input);
	part->decision = decision;
	if (input->rule->guard)
		ps_guard_plan(eval, part, 0, false);
	return true;
}

static bool add_part(struct evaluation *eval, struct rule_input *input, struct hashed_key *latest)
{
	const struct rule *rule = input->rule;
	const struct penstock_request *request = &eval->job->request;
	const size_t key_count = rule->public.key_count; /* usually 1, and then the loops over it are compiled away */
	if (!(key_count == 1 ? build_key(input, 1, &eval->arena) : build_key(input, key_count, &eval->arena)))
		return false;
	const bool lacks_key = rule->missing_key != MISSING_KEY_SHARE && text_equal(input->key, KEY_MISSING);
	if (lacks_key && rule->missing_key == MISSING_KEY_SKIP)
		return true;
	if (UNLIKELY(rule->room) && add_visit_part(eval, input))
		return true;
	if (!find_cost(input, request) || (rule->tiers && !apply_tiers(input)))
		return false;
	if (rule->tiers && input->is_only_rule)
		recall_tier(eval, input);
	if (rule->overrides)
		apply_limit_table(input, rule->overrides, input->key_value);
	if (lacks_key) {
		begin_part(eval, input);
		eval->is_refused |= !rule->public.shadow;
		return true;
	}

	const struct rule_state *state = &eval->caller->engine->states[rule->public.index];
	if (UNLIKELY(!state->is_simple) && rule_has_own_limits(rule) && !find_terms(input))
		return false;
	struct rule_part *part = LIKELY(state->is_simple) ? add_simple_part(eval, input, state->keyed_limiter, latest)
	                                                  : add_complex_part(eval, input, latest);
	if (UNLIKELY(request->operation))
		return true;
	if (rule->guard)
		ps_guard_plan(eval, part, input->reserve, input->has_priority);
	if (state->queues && request->waits && !eval->is_read_only && part->cost && limit_can_delay(part_limit(part)))
		ps_wait_plan(eval, part);
	if (rule->room && !eval->is_read_only && !rule->public.shadow)
		ps_room_plan(eval, part, input->has_priority);
	return true;
}

/* Field by field: gcc clears a struct of this size with an instruction that is slow to start. */
NOINLINE struct slow_path *ps_slow_path(struct evaluation *eval)
{
	if (eval->slow || !(eval->slow = ps_arena_take(&eval->arena, sizeof(*eval->slow))))
		return eval->slow;
	struct slow_path *slow = eval->slow;
	slow->eval = eval;
	slow->room = NULL;
	slow->visits = NULL;
	slow->guards = NULL;
	slow->waits = NULL;
	slow->key_quotas = NULL;
	slow->wakeup.sequence = 0;
	slow->queued_ns = slow->permit_wait_ns = 0;
	slow->has_open_charges = false;
	slow->has_earlier_use = slow->has_waited = slow->was_let_in = slow->stops_waiting = slow->has_report = false;
	return slow;
}

const struct penstock_text *ps_find_attribute(const struct penstock_request *request, const char *name)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (text_is(request->attributes[i].name, name))
			return &request->attributes[i].value;
	return NULL;
}

static bool fail_for_memory(struct evaluation *eval)
{
	ps_answer_failure(eval->job, -ENOMEM, NULL, "Memory ran out.");
	return false;
}

NOINLINE static bool reject(struct evaluation *eval, const struct rule *rule, uint32_t bad_attribute,
                            const char *phrase)
{
	const struct match_state *match = eval->caller->match;
	char *problem = ps_arena_take(&eval->arena, PROBLEM_SIZE);
	if (!problem || match->scratch.exhausted)
		return fail_for_memory(eval);
	snprintf(problem, PROBLEM_SIZE, "%s %s.",
	         bad_attribute == NO_ATTRIBUTE ? "The cost" : match->matcher->attributes.names[bad_attribute].bytes,
	         phrase);
	ps_answer_failure(eval->job, -EINVAL, rule, problem);
	return false;
}

/* Enforced charges fill `locals` from its start, and shadow ones from its end. */
bool ps_allocate_parts(struct evaluation *eval, size_t count)
{
	count <<= eval->caller->engine->rules->has_operator_limits;      /* each may bring a hidden part */
	const size_t shared_count = eval->caller->store ? 2 * count : 0; /* a rate and its lockout */
	eval->locals = ps_arena_take(&eval->arena, count * (sizeof(struct charge) + sizeof(struct rule_part) +
	                                                    sizeof(struct penstock_outcome)) +
	                                                   shared_count * sizeof(struct penstock_store_charge));
	if (!eval->locals)
		return false;
	eval->shadows = eval->locals + count;
	eval->parts = (void *)eval->shadows;
	eval->outcomes = (void *)(eval->parts + count);
	eval->shareds = (void *)(eval->outcomes + count);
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

/* Whether an enforced rule covers the request, even if it has left the request out. */
NOINLINE static bool is_covered(const struct evaluation *eval)
{
	const struct penstock_caller *caller = eval->caller;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		if (part_is_enforced(part))
			return true;
	for (size_t i = 0; i < caller->match->matched.count; i++) {
		const struct rule *rule = matched_rule(caller, caller->match, i);
		if (!rule->public.shadow && (!rule->active || is_on_schedule(caller, rule, &eval->job->request)))
			return true;
	}
	return false;
}

/* This may change which rules match, since they can read visitor.RULE. Returns: false if memory is short. */
NOINLINE static bool plan_visits(struct evaluation *eval)
{
	const struct penstock_caller *caller = eval->caller;
	const struct penstock_rules *rules = caller->engine->rules;
	if (!ps_visits_drop_forged(eval))
		return false;
	for (size_t i = 0; i < rules->pass_room_count; i++) {
		const struct rule *rule = &rules->rules[rules->pass_rooms[i]];
		if (rule->active && !is_on_schedule(caller, rule, &eval->job->request))
			continue;
		struct rule_input input = { .rule = rule, .match = caller->match };
		const bool has_key = ps_match_covers(caller->match, rule->selector) &&
		                     build_key(&input, rule->public.key_count, &eval->arena) &&
		                     (rule->missing_key == MISSING_KEY_SHARE || !text_equal(input.key, KEY_MISSING));
		ps_visit_plan(eval, rule, has_key ? &input.key : NULL);
	}
	return true;
}

bool ps_plan(struct evaluation *eval, bool is_key_operation)
{
	const struct penstock_caller *caller = eval->caller;
	const struct penstock_request *request = &eval->job->request;
	struct match_state *match = caller->match;
	const struct rule *only = rule_of(request->only_rule);
	if (UNLIKELY(request->operation)) {
		if (!only || !only->has_rate || eval->is_read_only) {
			ps_answer_failure(
			        eval->job, -EINVAL, only,
			        "A key is changed under one rule that has a rate or a total, by an amount above 0.");
			return false;
		}
		is_key_operation = eval->is_read_only = true;
		ps_slow_path(eval);
	}
	const size_t pass_rooms = only ? 0 : caller->engine->rules->pass_room_count;
	if (!ps_match_request(match, request) || (UNLIKELY(pass_rooms) && !plan_visits(eval)))
		return fail_for_memory(eval);
	const size_t count = only ? 1 : match->matched.count;
	if (!ps_allocate_parts(eval, count + pass_rooms))
		return fail_for_memory(eval);
	struct hashed_key latest = { 0 };
	for (size_t i = 0; i < count; i++) {
		const struct rule *rule = only ? only : matched_rule(caller, match, i);
		if (rule->active && !only && !is_on_schedule(caller, rule, request))
			continue;
		if (UNLIKELY(request->is_repeat) && ps_idempotency_values(match, rule))
			continue;
		struct rule_input input = {
			.rule = rule, .match = match, .is_key_operation = is_key_operation, .is_only_rule = only
		};
		if (!add_part(eval, &input, &latest) && (only || !rule->public.shadow) && !request->polls)
			return reject(eval, rule, input.bad_attribute, input.problem);
	}
	if (UNLIKELY(pass_rooms || request->polls))
		ps_rooms_end_plan(eval);
	if (UNLIKELY(caller->engine->rules->refuses_unmatched) && !only && !request->polls && !is_covered(eval))
		eval->is_refused = true;
	if (UNLIKELY(caller->observer) && !eval->is_read_only)
		ps_trace_begin(eval);
	if (caller->engine->is_replaced || request->details)
		ps_slow_path(eval);
	if (eval->arena.exhausted || match->scratch.exhausted)
		return fail_for_memory(eval);
	if (eval->local_count <= KEYED_LIMITER_CHARGES_MAX)
		return true;
	ps_answer_failure(eval->job, -EINVAL, NULL, "More than 256 rules cover this request.");
	return false;
}

/* An attribute that is derived, or is in the body or the token, cannot be looked for yet. */
static bool may_be_repeat(const struct penstock_caller *caller, const struct rule *rule,
                          const struct penstock_request *request)
{
	return rule->public.idempotency &&
	       (caller->match->matcher->attributes.kinds[rule->idempotency_attribute] != ATTRIBUTE_PLAIN ||
	        ps_find_attribute(request, rule->public.idempotency));
}

unsigned penstock_request_needs(struct penstock_caller *caller, const struct penstock_request *request)
{
	struct match_state *match = caller->prefilter_match;
	if (!match)
		return 0;
	if (!ps_match_request(match, request))
		return PENSTOCK_NEEDS_BODY | PENSTOCK_NEEDS_JWT;
	unsigned needs = 0;
	for (size_t i = 0; i < match->matched.count; i++) {
		const struct rule *rule = matched_rule(caller, match, i);
		if (!rule->active || is_on_schedule(caller, rule, request))
			needs |= may_be_repeat(caller, rule, request)
			                 ? rule->needs
			                 : rule->needs & ~(unsigned)PENSTOCK_NEEDS_IDEMPOTENCY;
	}
	return needs;
}
