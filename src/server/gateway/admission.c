#include <errno.h>

#include "penstock/protection.h"
#include "server/gateway/passage.h"

void admission_withdraw(struct passage *passage)
{
	passage_log(passage);
	alarm_cancel(passage->gateway->alarms, &passage->alarm);
	penstock_cancel(&passage->job);
	passage->has_answer = false;
	passage->stage = PASSAGE_ANSWERED;
}

void admission_drop(struct passage *passage)
{
	admission_withdraw(passage);
	exchange_abort(&passage->exchange);
}

void admission_notice_hangup(struct passage *passage)
{
	if (!passage->exchange.progress.client_left)
		return;
	if (passage->stage == PASSAGE_WAITING || penstock_job_is_queued(&passage->job))
		admission_drop(passage);
	else
		penstock_job_stop_waiting(&passage->job);
}

static void refuse(struct passage *passage)
{
	const struct penstock_rule *rule = passage->job.answer.rule;
	const struct upstream *fallback = rule && !passage->job.answer.is_unchecked
	                                          ? passage->gateway->shared.settings->fallbacks[rule->index]
	                                          : NULL;
	if (!fallback) {
		answer_refusal(passage);
		return;
	}
	passage->upstream = fallback;
	forward_start(passage);
}

static void on_decided(struct penstock_job *job)
{
	struct passage *passage = job->context;
	const struct penstock_answer *answer = &job->answer;
	passage->has_answer = !answer->status;
	if (answer->status == -ESTALE) {
		intake_repeat(passage);
		return;
	}
	if (answer->status == -ECANCELED) {
		admission_drop(passage);
		return;
	}
	if (answer->verdict != PENSTOCK_ALLOW && retry_gives_up(passage))
		return;
	if (answer->status)
		answer_error(passage, answer->status == -EINVAL ? 400 : 503, answer->problem);
	else if (answer->verdict != PENSTOCK_ALLOW)
		refuse(passage);
	else
		forward_start(passage);
}

void admission_submit(struct gateway *gateway, struct passage *const *passages, size_t count)
{
	struct penstock_job *jobs[HTTP_BATCH_MAX];
	if (!count)
		return;
	for (size_t i = 0; i < count; i++) {
		struct passage *passage = passages[i];
		passage->stage = PASSAGE_DECIDING;
		passage->job.done = on_decided;
		passage->job.context = passage;
		passage->job.request.queues &= !passage->retrying.progress.has_begun;
		passage->job.request.waits = passage->job.request.follows_reloads = true;
		jobs[i] = &passage->job;
		if (gateway->shared.access_log)
			access_record_decision(&passage->record, gateway->shared.access_log->settings,
			                       &passage->job.request);
	}
	if (jobs[0]->receipt) /* it comes alone, from the rules before a reload */
		penstock_resubmit(gateway->caller, jobs[0]);
	else
		penstock_submit(gateway->caller, jobs, count);
	for (size_t i = 0; i < count; i++)
		if (jobs[i]->answer.status != -EINPROGRESS)
			on_decided(jobs[i]);
		else
			admission_notice_hangup(passages[i]);
}
