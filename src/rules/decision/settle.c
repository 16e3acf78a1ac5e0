/* What happens after the answer: true costs, cancellations, reported outcomes, and resetting or refunding a key. */
#include <errno.h>

#include "core/resilience/breaker.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/trace.h"

/* ---- True costs ---- */

/* Set *cost to the part's true cost, if `truth` gives one. Returns: false if it is not a valid cost for the rule. */
static bool true_cost(const struct rule_part *part, const struct penstock_request *truth, uint64_t *cost)
{
	const struct rule *rule = part->rule;
	const struct penstock_text *given = rule->public.cost ? ps_find_attribute(truth, rule->public.cost) : NULL;
	const bool is_given =
	        truth->look_only || (rule->public.cost ? given != NULL : truth->cost.units && !rule->fixed_cost);
	return !is_given || !ps_rule_cost(rule, truth, given, cost);
}

/* The rule may have been reloaded since. A refund goes only to the limiter that was charged, and an extra cost to the
 * one in force. */
static void settle_locally(const struct evaluation *eval, const struct rule_part *part, uint64_t cost,
                           struct moment now)
{
	struct charge charge = *part->local;
	const uint64_t amount = part_redirect(eval, part, cost, &charge);
	const uint64_t charged = part->local->cost ? part->cost : 0;
	if (charge.keyed_limiter != part->local->keyed_limiter && cost < charged)
		return;
	if (charge.keyed_limiter != part->local->keyed_limiter)
		charge.cost = part_redirect(eval, part, charged, &charge);
	ps_keyed_limiter_settle(&charge, amount, now);
	ps_journal_settlement(eval, part, (int64_t)cost - (int64_t)charged, now);
}

void ps_settle_part(const struct evaluation *eval, const struct rule_part *part, uint64_t cost, struct moment now)
{
	if (!part->local) {
		eval->caller->store->methods->settle(eval->caller->store, part->shared, cost);
	} else if (eval->inline_rule) {
		ps_keyed_limiter_settle(part->local, cost, now);
		ps_journal_event(eval, part, JOURNAL_EXTENSION, now);
	} else {
		settle_locally(eval, part, cost, now);
	}
}

static void settle_by(const struct evaluation *eval, struct rule_part *part, const struct penstock_request *truth,
                      struct moment now)
{
	/* It may have no charge, or be a shadow that would have refused. */
	if ((!part->local && !part->shared) || part->decision->verdict != PENSTOCK_ALLOW || part->is_refunded ||
	    eval->is_dry_run)
		return;
	uint64_t cost = part->cost;
	if (!true_cost(part, truth, &cost) || cost == part->cost ||
	    (cost < part->cost && !wait_can_be_refunded(part->wait)))
		return;
	ps_settle_part(eval, part, cost, now);
	if (eval->trace)
		ps_trace_change(eval, part, OBSERVED_SETTLEMENT, cost);
}

static const struct penstock_request no_cost = { .look_only = true };

void ps_undo_admission(struct evaluation *eval)
{
	const struct moment now = eval_now(eval);
	for (size_t i = 0; eval->admitted && i < eval->part_count; i++)
		settle_by(eval, &eval->parts[i], &no_cost, now);
	eval->admitted = false;
	if (eval->slow)
		ps_release(eval, now);
}

int penstock_settle(struct penstock_job *job, const struct penstock_request *truth)
{
	const struct evaluation *eval = evaluation_of(job);
	if (eval && eval->admitted && !job_is_pending(job)) {
		uint64_t cost;
		for (size_t i = 0; i < eval->part_count; i++)
			if (!eval->parts[i].rule->public.shadow && !true_cost(&eval->parts[i], truth, &cost))
				return -EINVAL;
		const struct moment now = truth->has_time ? engine_now(eval->caller->engine, truth) : eval_now(eval);
		for (size_t i = 0; i < eval->part_count; i++)
			settle_by(eval, &eval->parts[i], truth, now);
	}
	penstock_finish(job);
	return 0;
}

void penstock_cancel(struct penstock_job *job)
{
	penstock_settle(job, &no_cost);
}

/* ---- Outcomes ---- */

/* Fill in what the report leaves out. */
static struct penstock_report complete_report(const struct evaluation *eval, struct penstock_report report,
                                              struct moment now)
{
	if (!report.result && report.status)
		report.result = report.status >= 500 ? PENSTOCK_FAILURE : PENSTOCK_SUCCESS;
	if (!report.status && report.result)
		report.status = report.result == PENSTOCK_FAILURE ? 500 : 200;
	if (report.duration_ns <= 0)
		report.duration_ns =
		        later(now.monotonic_ns - eval->caller->engine->clock.lead_ns - eval->job->answer.due_ns, 0);
	return report;
}

void penstock_report_outcome(struct penstock_job *job, const struct penstock_report *report)
{
	struct evaluation *eval = evaluation_of(job);
	struct slow_path *slow = eval ? eval->slow : NULL;
	if (!slow || slow->has_report || job->answer.status || !eval->admitted)
		return;
	slow->has_report = true;
	if (report->has_time)
		eval->now = moment_of(report->unix_ns, report->unix_ns);
	const struct moment now = eval_now(eval);
	const struct penstock_report full = complete_report(eval, *report, now);
	for (struct guard_part *guard = slow->guards; guard; guard = guard->next) {
		ps_breaker_finish(&guard->pass, full.result, full.duration_ns, now.monotonic_ns);
		if (guard->permit.gate)
			ps_gate_learn(guard->permit.gate, full.result, full.duration_ns, now.monotonic_ns);
	}
	if (eval->trace)
		eval->trace->status = full.status;
	for (struct rule_part *part = eval->parts; !full.is_in_doubt && part < eval->parts + eval->part_count; part++)
		if (part->rule->guard && statuses_have(&part->rule->guard->refunded, full.status)) {
			settle_by(eval, part, &no_cost, now);
			part->is_refunded = true;
		}
	if (eval->trace)
		eval->trace->status = 0;
}

/* ---- Keys ---- */

static void forget_part(const struct evaluation *eval, const struct rule_part *part)
{
	if (part->local)
		ps_keyed_limiter_reset(part->local->keyed_limiter, part->local->key);
	if (part->shared)
		eval->caller->store->methods->reset(eval->caller->store, part->shared);
	if (part->guard)
		ps_lockout_lift(eval, part->guard);
	ps_former_scope_forget(eval, part);
	ps_journal_event(eval, part, JOURNAL_RESET, eval->now);
}

static void refund_part(const struct evaluation *eval, const struct rule_part *part)
{
	if (part->local && part->local->cost)
		ps_keyed_limiter_refund(part->local->keyed_limiter, part->local->key, part->local->cost, eval->now);
	if (part->shared && part->shared->cost)
		eval->caller->store->methods->refund(eval->caller->store, part->shared);
	if (eval->trace && part->cost)
		ps_trace_change(eval, part, OBSERVED_REFUND, part->cost);
}

/* Act on the request's keys without deciding it. `only`: one rule, or NULL for all that cover it. */
static int act_on_keys(struct penstock_caller *caller, struct penstock_request request,
                       const struct penstock_rule *only,
                       void (*act)(const struct evaluation *eval, const struct rule_part *part))
{
	struct penstock_job job = { .request = request };
	struct evaluation *eval = ps_open_job(caller, &job, true);
	if (eval)
		eval->now = engine_now(caller->engine, &request);
	for (size_t i = 0; eval && i < eval->part_count; i++)
		if (!only || only == &eval->parts[i].rule->public)
			act(eval, &eval->parts[i]);
	penstock_finish(&job);
	return job.answer.status;
}

int penstock_forget(struct penstock_caller *caller, const struct penstock_request *request,
                    const struct penstock_rule *rule)
{
	struct penstock_request probe = *request;
	probe.look_only = true;
	return act_on_keys(caller, probe, rule, forget_part);
}

int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request)
{
	return act_on_keys(caller, *request, NULL, refund_part);
}
