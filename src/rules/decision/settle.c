/* What becomes of a request's charges after its answer, and of keys that an operator acts on. */
#include <errno.h>

#include "core/resilience/breaker.h"
#include "rules/decision/guard_stage.h"
#include "rules/decision/job.h"
#include "rules/decision/queue_stage.h"

/* ---- True costs ---- */

/* Set *cost to what the part truly cost, if the truth says. Returns: false if the rule cannot take that. */
static bool true_cost(const struct rule_part *part, const struct penstock_request *truth, uint64_t *cost)
{
	const struct rule *rule = part->rule;
	const struct penstock_text *given = rule->public.cost ? ps_find_attribute(truth, rule->public.cost) : NULL;
	const bool told =
	        truth->look_only || (rule->public.cost ? given != NULL : truth->cost.units && !rule->fixed_cost);
	return !told || !ps_rule_cost(rule, truth, given, cost);
}

/* The rule may have been reloaded since. A refund goes to the ledger that was charged, and more to the one in force. */
static void settle_locally(const struct penstock_receipt *receipt, const struct rule_part *part, uint64_t cost,
                           struct moment now)
{
	const struct rule_limiter *limiter = part_state(receipt, part)->limiters[part->limiter];
	struct charge charge = *part->local;
	const uint64_t amount =
	        ps_rule_limiter_redirect(limiter, part->limit_index ? part_limit(part) : NULL, cost, &charge);
	const uint64_t charged = part->local->cost ? part->cost : 0;
	if (charge.keyed_limiter != part->local->keyed_limiter && cost < charged)
		return;
	if (charge.keyed_limiter != part->local->keyed_limiter)
		charge.cost = ps_rule_limiter_redirect(limiter, part->limit_index ? part_limit(part) : NULL, charged,
		                                       &charge);
	ps_keyed_limiter_settle(&charge, amount, now);
	ps_journal_settlement(receipt, part, (int64_t)cost - (int64_t)charged, now);
}

void ps_settle_part(const struct penstock_receipt *receipt, const struct rule_part *part, uint64_t cost,
                    struct moment now)
{
	if (part->local)
		settle_locally(receipt, part, cost, now);
	else
		receipt->caller->store->methods->settle(receipt->caller->store, part->shared, cost);
}

static void settle_by(const struct penstock_receipt *receipt, struct rule_part *part,
                      const struct penstock_request *truth, struct moment now)
{
	/* It may have no charge, or be a shadow that would have refused. */
	if ((!part->local && !part->shared) || part->decision->verdict != PENSTOCK_ALLOW || part->is_refunded ||
	    receipt->is_dry_run)
		return;
	uint64_t cost = part->cost;
	if (true_cost(part, truth, &cost) &&
	    (cost > part->cost || (cost < part->cost && wait_can_be_refunded(part->wait))))
		ps_settle_part(receipt, part, cost, now);
}

static const struct penstock_request no_cost = { .look_only = true };

void ps_undo_admission(struct penstock_receipt *receipt)
{
	const struct moment now = receipt_now(receipt);
	for (size_t i = 0; receipt->admitted && i < receipt->part_count; i++)
		settle_by(receipt, &receipt->parts[i], &no_cost, now);
	receipt->admitted = false;
	if (receipt->slow)
		ps_release(receipt, now);
}

int penstock_settle(struct penstock_job *job, const struct penstock_request *truth)
{
	const struct penstock_receipt *receipt = job->receipt;
	if (receipt && receipt->admitted && !job_is_pending(job)) {
		uint64_t cost;
		for (size_t i = 0; i < receipt->part_count; i++)
			if (!receipt->parts[i].rule->public.shadow && !true_cost(&receipt->parts[i], truth, &cost))
				return -EINVAL;
		const struct moment now =
		        truth->has_time ? engine_now(receipt->caller->engine, truth) : receipt_now(receipt);
		for (size_t i = 0; i < receipt->part_count; i++)
			settle_by(receipt, &receipt->parts[i], truth, now);
	}
	penstock_finish(job);
	return 0;
}

void penstock_cancel(struct penstock_job *job)
{
	penstock_settle(job, &no_cost);
}

/* ---- Outcomes ---- */

static struct penstock_report completed(const struct penstock_job *job, struct penstock_report report,
                                        struct moment now)
{
	if (!report.result && report.status)
		report.result = report.status >= 500 ? PENSTOCK_FAILURE : PENSTOCK_SUCCESS;
	if (!report.status && report.result)
		report.status = report.result == PENSTOCK_FAILURE ? 500 : 200;
	if (report.duration_ns <= 0)
		report.duration_ns =
		        later(now.monotonic_ns - job->receipt->caller->engine->clock.lead_ns - job->answer.due_ns, 0);
	return report;
}

void penstock_report_outcome(struct penstock_job *job, const struct penstock_report *report)
{
	struct penstock_receipt *receipt = job->receipt;
	struct slow_path *slow = receipt ? receipt->slow : NULL;
	if (!slow || slow->has_report || job->answer.status || !receipt->admitted)
		return;
	slow->has_report = true;
	if (report->has_time)
		receipt->now = moment_of(report->unix_ns, report->unix_ns);
	const struct moment now = receipt_now(receipt);
	const struct penstock_report full = completed(job, *report, now);
	for (struct guard_part *guard = slow->guards; guard; guard = guard->next) {
		ps_breaker_finish(&guard->pass, full.result, full.duration_ns, now.monotonic_ns);
		if (guard->permit.gate)
			ps_gate_learn(guard->permit.gate, full.result, full.duration_ns, now.monotonic_ns);
	}
	for (struct rule_part *part = receipt->parts; !full.is_in_doubt && part < receipt->parts + receipt->part_count;
	     part++)
		if (part->rule->guard && statuses_have(&part->rule->guard->refunded, full.status)) {
			settle_by(receipt, part, &no_cost, now);
			part->is_refunded = true;
		}
}

/* ---- Keys ---- */

static void forget_part(const struct penstock_receipt *receipt, const struct rule_part *part)
{
	if (part->local)
		ps_keyed_limiter_reset(part->local->keyed_limiter, part->local->key);
	if (part->shared)
		receipt->caller->store->methods->reset(receipt->caller->store, part->shared);
	if (part->guard)
		ps_lockout_lift(receipt, part->guard);
	ps_former_scope_forget(receipt, part);
	ps_journal_event(receipt, part, JOURNAL_RESET, receipt->now);
}

static void refund_part(const struct penstock_receipt *receipt, const struct rule_part *part)
{
	if (part->local && part->local->cost)
		ps_keyed_limiter_refund(part->local->keyed_limiter, part->local->key, part->local->cost, receipt->now);
	if (part->shared && part->shared->cost)
		receipt->caller->store->methods->refund(receipt->caller->store, part->shared);
}

/* Act on the request's keys without deciding it. `only`: one rule, or NULL for all that cover it. */
static int visit_parts(struct penstock_caller *caller, struct penstock_request request,
                       const struct penstock_rule *only,
                       void (*visit)(const struct penstock_receipt *receipt, const struct rule_part *part))
{
	struct penstock_job job = { .request = request };
	const bool planned = ps_open_job(caller, &job, true);
	if (planned)
		job.receipt->now = engine_now(caller->engine, &request);
	for (size_t i = 0; planned && i < job.receipt->part_count; i++)
		if (!only || only == &job.receipt->parts[i].rule->public)
			visit(job.receipt, &job.receipt->parts[i]);
	penstock_finish(&job);
	return job.answer.status;
}

int penstock_forget(struct penstock_caller *caller, const struct penstock_request *request,
                    const struct penstock_rule *rule)
{
	struct penstock_request probe = *request;
	probe.look_only = true;
	return visit_parts(caller, probe, rule, forget_part);
}

int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request)
{
	return visit_parts(caller, *request, NULL, refund_part);
}
