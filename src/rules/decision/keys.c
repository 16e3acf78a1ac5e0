/* Resetting or refunding a request's keys, without the job that charged them. */
#include "rules/decision/guard_stage.h"
#include "rules/decision/trace.h"

void ps_forget_part(const struct evaluation *eval, const struct rule_part *part, struct moment now)
{
	if (part->local) {
		struct charge charge = *part->local;
		part_redirect(eval, part, 0, &charge);
		ps_keyed_limiter_reset(charge.keyed_limiter, charge.key);
	}
	if (part->shared)
		eval->caller->store->methods->reset(eval->caller->store, part->shared);
	if (part->guard)
		ps_lockout_lift(eval, part->guard);
	ps_former_scope_forget(eval, part);
	ps_journal_event(eval, part, JOURNAL_RESET, now);
}

static void refund_part(const struct evaluation *eval, const struct rule_part *part, struct moment now)
{
	if (part->local && part->local->cost)
		ps_keyed_limiter_refund(part->local->keyed_limiter, part->local->key, part->local->cost, now);
	if (part->shared && part->shared->cost)
		eval->caller->store->methods->refund(eval->caller->store, part->shared);
	if (part->cost && part_counts_failures(part))
		ps_lockout_retract_failure(eval, part, now);
	if (eval->trace && part->cost)
		ps_trace_change(eval, part, OBSERVED_REFUND, part->cost);
}

/* Act on the request's keys without deciding it. `only`: one rule, or NULL for all that cover it. */
static int act_on_keys(struct penstock_caller *caller, struct penstock_request request,
                       const struct penstock_rule *only,
                       void (*act)(const struct evaluation *eval, const struct rule_part *part, struct moment now))
{
	struct penstock_job job = { .request = request };
	struct evaluation *eval = ps_open_job(caller, &job, true);
	if (eval)
		eval->now = engine_now(caller->engine, &request);
	for (size_t i = 0; eval && i < eval->part_count; i++)
		if (!only || only == &eval->parts[i].rule->public)
			act(eval, &eval->parts[i], eval->now);
	penstock_finish(&job);
	return job.answer.status;
}

int penstock_forget(struct penstock_caller *caller, const struct penstock_request *request,
                    const struct penstock_rule *rule)
{
	struct penstock_request probe = *request;
	probe.look_only = true;
	return act_on_keys(caller, probe, rule, ps_forget_part);
}

int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request)
{
	return act_on_keys(caller, *request, NULL, refund_part);
}
