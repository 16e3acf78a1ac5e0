#include <errno.h>

#include "penstock/protection.h"
#include "server/gateway/request.h"

void admission_withdraw(struct proxied_request *proxied)
{
	proxied_log(proxied);
	ps_timer_cancel(proxied->gateway->timers, &proxied->timer);
	penstock_cancel(&proxied->job);
	proxied->has_answer = false;
	proxied->stage = PROXIED_REPLIED;
}

void admission_drop(struct proxied_request *proxied)
{
	admission_withdraw(proxied);
	exchange_abort(&proxied->exchange);
}

void admission_notice_hangup(struct proxied_request *proxied)
{
	if (!proxied->exchange.progress.client_left)
		return;
	if (proxied->stage == PROXIED_BACKING_OFF || penstock_job_is_queued(&proxied->job))
		admission_drop(proxied);
	else
		penstock_job_stop_waiting(&proxied->job);
}

static void refuse(struct proxied_request *proxied)
{
	const struct penstock_rule *rule = proxied->job.answer.rule;
	const struct upstream *fallback = rule && !proxied->job.answer.is_unchecked
	                                          ? proxied->gateway->shared.settings->fallbacks[rule->index]
	                                          : NULL;
	if (!fallback) {
		local_reply_refusal(proxied);
		return;
	}
	proxied->upstream = fallback;
	forward_start(proxied);
}

static void on_decided(struct penstock_job *job)
{
	struct proxied_request *proxied = job->context;
	const struct penstock_answer *answer = &job->answer;
	proxied->has_answer = !answer->status;
	if (answer->status == -ESTALE) {
		inspect_repeat(proxied);
		return;
	}
	if (answer->status == -ECANCELED) {
		admission_drop(proxied);
		return;
	}
	if (answer->verdict != PENSTOCK_ALLOW && retry_gives_up(proxied))
		return;
	if (answer->status)
		local_reply_error(proxied, answer->status == -EINVAL ? 400 : 503, answer->problem);
	else if (answer->verdict != PENSTOCK_ALLOW)
		refuse(proxied);
	else
		forward_start(proxied);
}

void admission_submit(struct gateway *gateway, struct proxied_request *const *passages, size_t count)
{
	struct penstock_job *jobs[HTTP_BATCH_MAX];
	if (!count)
		return;
	for (size_t i = 0; i < count; i++) {
		struct proxied_request *proxied = passages[i];
		proxied->stage = PROXIED_DECIDING;
		proxied->job.done = on_decided;
		proxied->job.context = proxied;
		proxied->job.request.queues &= !proxied->retries.progress.has_begun;
		proxied->job.request.waits = proxied->job.request.follows_reloads = true;
		jobs[i] = &proxied->job;
		if (gateway->shared.access_log)
			access_record_decision(&proxied->record, gateway->shared.access_log->settings,
			                       &proxied->job.request);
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
