/* Combines the rules' decisions into one answer, and counts it in the statistics and the hot keys. */
#include "core/algorithm/verdict.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

NOINLINE void ps_answer_failure(struct penstock_job *job, int status, const struct rule *rule, const char *problem)
{
	job->answer = (struct penstock_answer){
		.status = status,
		.problem = problem,
		.verdict = PENSTOCK_UNAVAILABLE,
		.rule = rule ? &rule->public : NULL,
	};
}

/* Whether the part's rate has decided. After a local refusal the store is not asked. */
static bool has_decision(const struct evaluation *eval, const struct rule_part *part)
{
	const struct penstock_store_charge *charge = part->shared;
	return !charge || part->decision != &charge->decision ||
	       ((eval->asked_store || part_has_place(part)) && !charge->unasked);
}

bool ps_part_has_outcome(const struct evaluation *eval, const struct rule_part *part)
{
	return !part->is_hidden && (has_decision(eval, part) || guard_refuses(part->guard));
}

static void gather(const struct evaluation *eval, const struct rule_part *part, int64_t late_ns,
                   struct penstock_outcome *outcome)
{
	outcome->rule = &part->rule->public;
	outcome->key = part->key;
	outcome->limit = part_limit(part);
	outcome->cost = part->cost;
	outcome->decision = *part->decision;
	outcome->refill_ns = part->local ? part->local->refill_ns : part->shared ? part->shared->refill_ns : 0;
	if (part->local && late_ns && !outcome->rule->shadow)
		outcome->decision.wait_ns = later(outcome->decision.wait_ns - late_ns, 0);
	if (!eval->slow)
		return;
	if (part->wait)
		outcome->decision.wait_ns = part->wait->waited_ns;
	if (!has_decision(eval, part))
		outcome->decision = ps_allow_unlimited;
	if (part->guard)
		ps_guard_gather(part->guard, outcome);
}

/* Whether the part refuses only because the store is unreachable or memory is short. */
NOINLINE static bool is_unchecked(const struct evaluation *eval, const struct rule_part *part)
{
	const enum penstock_verdict verdict = part->decision->verdict;
	const bool rate_refuses =
	        part->guard ? part->rule->has_rate && has_decision(eval, part) && verdict != PENSTOCK_ALLOW : true;
	const bool is_estimate = part->shared && part->shared->is_estimate && part->decision == &part->shared->decision;
	return !(rate_refuses && verdict != PENSTOCK_UNAVAILABLE && !is_estimate) &&
	       !(guard_refuses(part->guard) && !part->guard->is_unchecked);
}

/* Rules with different `decimals` count what is left in different units. */
static bool outranks(const struct penstock_outcome *outcome, const struct penstock_outcome *other)
{
	const struct penstock_decision *first = &outcome->decision, *second = &other->decision;
	if (outcome->rule->decimals == other->rule->decimals || first->verdict != PENSTOCK_ALLOW ||
	    second->verdict != PENSTOCK_ALLOW || greatest(first->remaining, second->remaining) == PENSTOCK_UNLIMITED)
		return decision_takes_precedence(first, second);
	return (uint128)first->remaining * ps_power_of_ten(other->rule->decimals) <
	       (uint128)second->remaining * ps_power_of_ten(outcome->rule->decimals);
}

NOINLINE static void sample_key(const struct evaluation *eval, const struct rule_part *part, uint64_t weight,
                                bool refused)
{
	const struct penstock_engine *engine = eval->caller->engine;
	const struct key hash = part_hash(eval, part);
	ps_hot_keys_count(engine->states[part->rule->public.index].hot_keys,
	                  &(struct hot_key_sample){ hash.low, part->key, weight, !engine->only_refused_hot_keys,
	                                            refused, eval->now.monotonic_ns });
}

static void count_key(const struct evaluation *eval, const struct rule_part *part, bool refused)
{
	struct penstock_caller *caller = eval->caller;
	struct sampler *sampler = &caller->uses[part->rule->public.index].sampler;
	const uint64_t weight =
	        caller->engine->total_hot_keys ? 1 : sampler_weight(sampler, eval->now.monotonic_ns, &caller->random);
	if (weight && (refused || !caller->engine->only_refused_hot_keys))
		sample_key(eval, part, weight, refused);
}

/* If the request is refused, only the rules that refused it count it. */
static void count_answer(const struct penstock_caller *caller, const struct penstock_answer *answer)
{
	const struct penstock_outcome *end = answer->outcomes + answer->outcome_count;
	const bool allowed = answer->verdict == PENSTOCK_ALLOW;
	for (const struct penstock_outcome *outcome = answer->outcomes; outcome < end; outcome++)
		if (allowed || outcome->decision.verdict != PENSTOCK_ALLOW)
			count_verdict(caller->uses[outcome->rule->index].row, outcome->decision.verdict,
			              outcome_wait_ns(outcome, answer));
	count_verdict(caller->row, answer->verdict, answer->queued_ns + answer->wait_ns);
}

/* Field by field: gcc clears a struct of this size with an instruction that is slow to start. */
static void summarize(const struct penstock_outcome *chosen, struct penstock_answer *answer)
{
	answer->status = 0;
	answer->problem = NULL;
	answer->place = NULL;
	answer->visit = NULL;
	answer->verdict = chosen ? chosen->decision.verdict : PENSTOCK_ALLOW;
	answer->rule = chosen ? chosen->rule : NULL;
	answer->retry_after_ns = chosen ? chosen->decision.retry_after_ns : 0;
	answer->remaining.units = chosen ? chosen->decision.remaining : PENSTOCK_UNLIMITED;
	answer->remaining.decimals = chosen ? chosen->rule->decimals : 0;
}

void ps_answer(struct evaluation *eval, int64_t late_ns)
{
	const struct penstock_outcome *chosen = NULL;
	const struct rule_part *chosen_part = NULL;
	struct penstock_outcome *next = eval->outcomes;
	int64_t wait_ns = 0;
	for (const struct rule_part *part = eval->parts, *end = part + eval->part_count; part < end; part++) {
		if (!ps_part_has_outcome(eval, part))
			continue;
		struct penstock_outcome *outcome = next++;
		gather(eval, part, late_ns, outcome);
		if (part->key.length && !eval->is_read_only)
			count_key(eval, part, outcome->decision.verdict != PENSTOCK_ALLOW);
		if (outcome->rule->shadow)
			continue;
		if (!part->wait) /* else the wait is over */
			wait_ns = later(wait_ns, outcome->decision.wait_ns);
		if (!chosen || outranks(outcome, chosen)) {
			chosen = outcome;
			chosen_part = part;
		}
	}
	struct penstock_answer *answer = &eval->job->answer;
	const int64_t decided_ns = eval->now.monotonic_ns - eval->caller->engine->clock.lead_ns + late_ns;
	summarize(chosen, answer);
	if (UNLIKELY(!chosen && !eval->admitted)) { /* unmatched: refuse */
		answer->verdict = PENSTOCK_NEVER;
		answer->remaining.units = 0;
	}
	answer->wait_ns = eval->admitted ? wait_ns : 0;
	answer->due_ns = eval->admitted ? decided_ns + wait_ns : 0;
	answer->queued_ns = eval->slow ? eval->slow->queued_ns : 0;
	answer->holds = eval->slow && eval->admitted && ps_guards_hold(eval);
	answer->is_unchecked = chosen && answer->verdict != PENSTOCK_ALLOW &&
	                       (answer->verdict == PENSTOCK_UNAVAILABLE || chosen_part->shared) &&
	                       is_unchecked(eval, chosen_part);
	answer->outcomes = eval->outcomes;
	answer->outcome_count = (size_t)(next - eval->outcomes);
	if (UNLIKELY(eval->slow) && eval->slow->visits)
		ps_visits_answer(eval);
	if (!eval->is_read_only)
		count_answer(eval->caller, answer);
}
