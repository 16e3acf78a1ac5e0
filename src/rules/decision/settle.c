/* What happens after the answer: true costs, cancellations and reported outcomes. */
#include <errno.h>

#include "core/algorithm/algorithm.h"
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

bool ps_truth_is_valid(const struct evaluation *eval, const struct penstock_request *truth)
{
	uint64_t cost;
	for (const struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++)
		if (!part->rule->public.shadow && !true_cost(part, truth, &cost))
			return false;
	return true;
}

/* ---- Settlements ---- */

struct settlement ps_settlement_of(const struct rule_part *part, const struct penstock_report *report,
                                   const struct penstock_request *truth)
{
	const struct guard_settings *guard = report && !report->is_in_doubt ? part->rule->guard : NULL;
	if (guard && statuses_have(&guard->resetting, report->status))
		return (struct settlement){ .refunds = true, .resets = true };
	if (guard && statuses_have(&guard->refunded, report->status))
		return (struct settlement){ .refunds = true };
	uint64_t cost = part->cost;
	if (truth && !true_cost(part, truth, &cost))
		cost = part->cost;
	return (struct settlement){ .cost = cost, .refunds = part->cost && !cost };
}

static bool changes_cost(const struct rule_part *part, struct settlement settlement)
{
	return settlement.cost > part->cost || (settlement.cost < part->cost && wait_can_be_refunded(part->wait));
}

void ps_settlement_apply(const struct evaluation *eval, const struct rule_part *part, struct settlement settlement,
                         struct moment now)
{
	struct penstock_mark *mark = part->local ? &part->local->mark : &part->shared->mark;
	const bool is_open = mark_is_open(part_limit(part)->algorithm, mark);
	if (settlement.resets)
		ps_forget_part(eval, part, now);
	else if (changes_cost(part, settlement) || is_open)
		ps_settle_part(eval, part, settlement.cost, now);
	if (is_open) /* a later refund must not close it again */
		mark->ends_ns = 0;
}

void ps_settlement_conclude(const struct evaluation *eval, struct rule_part *part, struct settlement settlement,
                            struct moment now)
{
	const bool was_kept = part->charge_state == CHARGE_KEPT;
	part->charge_state = settlement.refunds ? CHARGE_REFUNDED : CHARGE_KEPT;
	if (eval->trace && (settlement.resets || changes_cost(part, settlement)))
		ps_trace_change(eval, part, settlement.resets ? OBSERVED_RESET : OBSERVED_SETTLEMENT, settlement.cost);
	if (!part_counts_failures(part))
		return;
	if (!was_kept && settlement.cost)
		ps_lockout_count_failure(eval, part, settlement.cost, now);
	else if (was_kept && settlement.refunds)
		ps_lockout_retract_failure(eval, part, now);
}

static void settle_parts(struct evaluation *eval, const struct penstock_report *report,
                         const struct penstock_request *truth, struct moment now)
{
	for (struct rule_part *part = eval->parts; part < eval->parts + eval->part_count; part++) {
		if (!part_is_charged(eval, part))
			continue;
		const struct settlement settlement = ps_settlement_of(part, report, truth);
		ps_settlement_apply(eval, part, settlement, now);
		ps_settlement_conclude(eval, part, settlement, now);
	}
	if (eval->slow)
		eval->slow->has_open_charges = false;
}

NOINLINE void ps_keep_charges(struct evaluation *eval)
{
	settle_parts(eval, NULL, NULL, eval_now(eval));
}

static const struct penstock_request no_cost = { .look_only = true };

void ps_undo_admission(struct evaluation *eval)
{
	const struct moment now = eval_now(eval);
	if (eval->admitted)
		settle_parts(eval, NULL, &no_cost, now);
	eval->admitted = false;
	if (eval->slow)
		ps_release(eval, now);
}

int penstock_settle(struct penstock_job *job, const struct penstock_request *truth)
{
	struct evaluation *eval = evaluation_of(job);
	if (eval && eval->admitted && !job_is_pending(job)) {
		if (!ps_truth_is_valid(eval, truth))
			return -EINVAL;
		settle_parts(eval, NULL, truth,
		             truth->has_time ? engine_now(eval->caller->engine, truth) : eval_now(eval));
	}
	penstock_finish(job);
	return 0;
}

void penstock_cancel(struct penstock_job *job)
{
	penstock_settle(job, &no_cost);
}

/* ---- Outcomes ---- */

struct penstock_report ps_report_completed(struct penstock_report report)
{
	if (!report.result && report.status)
		report.result = report.status >= 500 ? PENSTOCK_FAILURE : PENSTOCK_SUCCESS;
	if (!report.status && report.result)
		report.status = report.result == PENSTOCK_FAILURE ? 500 : 200;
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
	struct penstock_report full = ps_report_completed(*report);
	if (full.duration_ns <= 0)
		full.duration_ns =
		        later(now.monotonic_ns - eval->caller->engine->clock.lead_ns - job->answer.due_ns, 0);
	bool refunds = false;
	for (struct guard_part *guard = slow->guards; guard; guard = guard->next) {
		const struct guard_settings *settings = guard->part->rule->guard;
		refunds |= statuses_have(&settings->refunded, full.status) ||
		           statuses_have(&settings->resetting, full.status);
		ps_breaker_finish(&guard->pass, full.result, full.duration_ns, now.monotonic_ns);
		if (guard->permit.gate)
			ps_gate_learn(guard->permit.gate, full.result, full.duration_ns, now.monotonic_ns);
	}
	if (slow->room)
		ps_room_report(eval, &full, now);
	if (eval->trace)
		eval->trace->status = full.status;
	if (refunds || slow->has_open_charges)
		settle_parts(eval, &full, NULL, now);
	if (eval->trace)
		eval->trace->status = 0;
}
