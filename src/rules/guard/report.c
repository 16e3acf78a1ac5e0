/* What becomes of an admitted request's outcome. */
#include "core/guard/breaker.h"
#include "rules/guard/escort.h"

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

void penstock_report(struct penstock_job *job, const struct penstock_report *report)
{
	struct penstock_receipt *receipt = job->receipt;
	struct escort *escort = receipt ? receipt->escort : NULL;
	if (!escort || escort->has_report || job->answer.status || !receipt->admitted)
		return;
	escort->has_report = true;
	if (report->has_time)
		receipt->now = moment_of(report->unix_ns, report->unix_ns);
	const struct moment now = receipt_now(receipt);
	const struct penstock_report full = completed(job, *report, now);
	for (struct guard_part *guard = escort->parts; guard; guard = guard->next) {
		ps_breaker_finish(&guard->pass, full.result, full.duration_ns, now.monotonic_ns);
		if (guard->permit.gate)
			ps_gate_learn(guard->permit.gate, full.result, full.duration_ns, now.monotonic_ns);
		if (!full.is_in_doubt && statuses_have(&guard->part->rule->guard->refunded, full.status)) {
			ps_settle_part(receipt, guard->part, &(struct penstock_request){ .look_only = true }, now);
			guard->is_refunded = true;
		}
	}
}

void penstock_release(struct penstock_job *job)
{
	const struct penstock_receipt *receipt = job->receipt;
	if (receipt && receipt->escort && !job->answer.status)
		ps_escort_release(receipt->escort, receipt_now(receipt));
}
