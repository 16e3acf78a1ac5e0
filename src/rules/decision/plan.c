/* The first stage: which rules cover a request. parts.c adds what it asks of each. Nothing is charged here. */
#include <errno.h>
#include <stdio.h>

#include "rules/config/key_format.h"
#include "rules/decision/parts.h"
#include "rules/decision/stages.h"
#include "rules/decision/trace.h"

#define PROBLEM_SIZE 400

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
		                     ps_input_read_key(&input, &eval->arena) &&
		                     (rule->missing_key == MISSING_KEY_SHARE || !text_equal(input.key, KEY_MISSING));
		ps_visit_plan(eval, rule, has_key ? &input.key : NULL);
	}
	return true;
}

/* Returns: false if the job has its answer. */
static bool plan_rule(struct evaluation *eval, const struct rule *rule, bool is_key_operation,
                      struct hashed_key *latest)
{
	const struct penstock_request *request = &eval->job->request;
	const bool is_only_rule = request->only_rule;
	struct rule_input input = { .rule = rule,
		                    .match = eval->caller->match,
		                    .is_key_operation = is_key_operation,
		                    .is_only_rule = is_only_rule };
	if (rule->active && !is_only_rule && !is_on_schedule(eval->caller, rule, request))
		return true;
	if (UNLIKELY(request->is_repeat) && ps_idempotency_values(input.match, rule))
		return true;
	return ps_add_part(eval, &input, latest) || (rule->public.shadow && !is_only_rule) || request->polls ||
	       reject(eval, rule, input.bad_attribute, input.problem);
}

static bool plan_covering_rules(struct evaluation *eval, bool is_key_operation)
{
	const struct penstock_caller *caller = eval->caller;
	const struct penstock_request *request = &eval->job->request;
	const struct penstock_rules *rules = caller->engine->rules;
	if ((UNLIKELY(rules->pass_room_count) && !plan_visits(eval)) ||
	    !ps_allocate_parts(eval, caller->match->matched.count + rules->pass_room_count))
		return fail_for_memory(eval);
	struct hashed_key latest = { 0 };
	for (size_t i = 0, count = caller->match->matched.count; i < count; i++) {
		const struct rule *rule = matched_rule(caller, caller->match, i);
		const struct rule_state *state = &caller->engine->states[rule->public.index];
		if (!(state->is_plain && !request->look_only && ps_add_plain_part(eval, rule, state, &latest)) &&
		    !plan_rule(eval, rule, is_key_operation, &latest))
			return false;
	}
	if (UNLIKELY(rules->pass_room_count || request->polls))
		ps_rooms_end_plan(eval);
	if (UNLIKELY(rules->refuses_unmatched) && !request->polls && !is_covered(eval))
		eval->is_refused = true;
	return true;
}

/* For a request with only_rule, or an operator's change to a key, which must have one. */
NOINLINE static bool plan_one_rule(struct evaluation *eval, bool is_key_operation)
{
	const struct penstock_request *request = &eval->job->request;
	const struct rule *rule = rule_of(request->only_rule);
	if (request->operation && (!rule || !rule->has_rate || eval->is_read_only)) {
		ps_answer_failure(eval->job, -EINVAL, rule,
		                  "A key is changed under one rule that has a rate or a total, by an amount above 0.");
		return false;
	}
	if (request->operation) {
		is_key_operation = eval->is_read_only = true;
		ps_slow_path(eval);
	}
	if (!ps_allocate_parts(eval, 1))
		return fail_for_memory(eval);
	if (!plan_rule(eval, rule, is_key_operation, &(struct hashed_key){ 0 }))
		return false;
	if (request->polls)
		ps_rooms_end_plan(eval);
	return true;
}

bool ps_plan(struct evaluation *eval, bool is_key_operation)
{
	const struct penstock_caller *caller = eval->caller;
	const struct penstock_request *request = &eval->job->request;
	if (!ps_match_request(caller->match, request))
		return fail_for_memory(eval);
	if (!(UNLIKELY(request->only_rule || request->operation) ? plan_one_rule(eval, is_key_operation)
	                                                         : plan_covering_rules(eval, is_key_operation)))
		return false;
	if (UNLIKELY(caller->observer) && !eval->is_read_only)
		ps_trace_begin(eval);
	if (UNLIKELY(caller->engine->is_replaced || request->details))
		ps_slow_path(eval);
	if (eval->arena.exhausted || caller->match->scratch.exhausted)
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
