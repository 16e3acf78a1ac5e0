/* A refusal ends a decision early, so the store may not have been asked all that the answer should say. This stage asks
 * it in one call that charges nothing, and never changes the verdict. It asks about the rules that went unchecked, if
 * the request wants `details`, and whether a rule that counts failures refuses only because of calls in flight. */
#include "rules/decision/guard_stage.h"

enum {
	PROBES_PER_PART = 2
};

static bool lacks_outcome(const struct evaluation *eval, const struct rule_part *part)
{
	return eval->job->request.details && part->shared && !part->is_hidden && !ps_part_has_outcome(eval, part);
}

static bool may_be_busy(const struct evaluation *eval, const struct rule_part *part)
{
	return part->shared && eval->asked_store && ps_lockout_may_be_busy(part);
}

/* Returns: how many charges it wrote. The rule's lockout, if it has one, comes second. */
static size_t build_probes(const struct evaluation *eval, const struct rule_part *part,
                           struct penstock_store_charge *probes)
{
	if (lacks_outcome(eval, part))
		probes[0] = *part->shared;
	else if (may_be_busy(eval, part))
		probes[0] = ps_failures_in_store(eval, part);
	else
		return 0;
	const size_t count = 1 + guard_locks_out(part->rule->guard);
	if (count > 1)
		probes[1] = ps_lockout_in_store(eval, part);
	for (size_t i = 0; i < count; i++)
		probes[i].shadow = probes[i].needs_fresh = true;
	return count;
}

NOINLINE bool ps_details_ask(struct evaluation *eval)
{
	size_t count = 0;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		count += lacks_outcome(eval, part) || may_be_busy(eval, part);
	struct penstock_store_charge *probes =
	        count ? ps_arena_take(&eval->arena, count * PROBES_PER_PART * sizeof(*probes)) : NULL;
	if (!probes)
		return false;
	count = 0;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		count += build_probes(eval, part, probes + count);
	ps_ask_store(eval, probes, count, true, STAGE_DETAILS_REPLY);
	return true;
}

/* Returns: the first of the part's probes, or NULL. */
static const struct penstock_store_charge *probes_of(const struct evaluation *eval, const struct rule_part *part)
{
	for (size_t i = 0; !part->is_hidden && i < eval->call.count; i++)
		if (eval->call.charges[i].rule->rule->index == part->rule->public.index)
			return &eval->call.charges[i];
	return NULL;
}

static bool is_locked_out(const struct rule_part *part, const struct penstock_store_charge *probes)
{
	return guard_locks_out(part->rule->guard) && probes[1].decision.verdict == PENSTOCK_DENY;
}

static void insert_outcome(struct evaluation *eval, const struct rule_part *part,
                           const struct penstock_store_charge *probes)
{
	struct penstock_outcome *outcome = eval->outcomes + eval->job->answer.outcome_count++;
	for (; outcome > eval->outcomes && outcome[-1].rule->index > part->rule->public.index; outcome--)
		*outcome = outcome[-1];
	const struct penstock_store_charge *probe = &probes[is_locked_out(part, probes)];
	*outcome = (struct penstock_outcome){ .rule = &part->rule->public,
		                              .limit = part_limit(part),
		                              .decision = probe->decision,
		                              .refill_ns = probe->refill_ns,
		                              .cost = part->cost,
		                              .key = part->key };
}

enum stage ps_stage_details_reply(struct evaluation *eval)
{
	struct rule_part *const end = eval->parts + eval->part_count;
	for (struct rule_part *part = eval->parts; part < end; part++) {
		const struct penstock_store_charge *probes = probes_of(eval, part);
		if (!probes || lacks_outcome(eval, part))
			continue;
		if (is_locked_out(part, probes))
			ps_guard_decide(part->guard, probes[1].decision);
		else if (!probes->unasked && probes->decision.verdict == PENSTOCK_ALLOW)
			ps_lockout_note_busy(part);
	}
	ps_answer(eval, later(eval_now(eval).monotonic_ns - eval->now.monotonic_ns, 0));
	for (const struct rule_part *part = eval->parts; part < end; part++) {
		const struct penstock_store_charge *probes = probes_of(eval, part);
		if (probes && !probes->unasked && lacks_outcome(eval, part))
			insert_outcome(eval, part, probes);
	}
	return eval->slow->room ? STAGE_TICKET : STAGE_ANSWERED;
}
