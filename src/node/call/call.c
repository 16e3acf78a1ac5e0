#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "node/call/internal.h"
#include "rules/config/rule.h"

#define BATCH 64
#define SPARES_MAX 4096
#define SPARE_ARENA_MAX 4096

struct call *ps_call_new(struct call_worker *worker, const struct call_ttls *ttls, void (*answered)(struct call *),
                         void *owner)
{
	struct call *call = worker->spare_count ? call_of(worker->spares.previous) : calloc(1, sizeof(*call));
	if (!call)
		return NULL;
	worker->spare_count -= link_is_listed(&call->link);
	link_remove(&call->link);
	/* Clearing the whole would be slow, and a recycled call has left the other fields clean. */
	assert(!call->job.receipt && !call->slot_number && !call->claim && !call->ending);
	call->answered = answered;
	call->refresh = NULL;
	call->owner = owner;
	call->reply_format = 0;
	call->receipt_policy = RECEIPT_NEVER;
	call->holds = call->wants_details = call->is_released = call->is_recorded = false;
	call->idempotency_key.length = 0;
	call->job.request = (struct penstock_request){ 0 };
	call->inline_limit.period_ns = 0;
	call->stage = CALL_NEW;
	call->issued.issuer = 0;
	call->worker = worker;
	call->ttls = ttls;
	call->users = worker->users;
	++*call->users;
	call->is_submitting = true;
	arena_clear(&call->arena);
	return call;
}

void ps_call_recycle_if_done(struct call *call)
{
	struct call_worker *worker = call->worker;
	if (!call->is_released || call->slot_number)
		return;
	assert(!link_is_listed(&call->link));
	if (call->issued.issuer)
		ps_job_keep_permits_only(&call->job);
	penstock_finish(&call->job);
	assert(*call->users);
	--*call->users;
	if (worker->spare_count == SPARES_MAX || (call->arena.blocks && call->arena.blocks->size > SPARE_ARENA_MAX))
		ps_arena_free(&call->arena);
	if (worker->spare_count == SPARES_MAX) {
		free(call);
		return;
	}
	list_append(&worker->spares, &call->link);
	worker->spare_count++;
}

struct penstock_attribute *ps_call_attributes(struct call *call, size_t count)
{
	struct penstock_attribute *attributes = ps_arena_take(&call->arena, count * sizeof(*attributes));
	call->job.request.attributes = attributes;
	call->job.request.attribute_count = attributes ? count : 0;
	return attributes;
}

bool ps_call_copy_attributes(struct call *call)
{
	const struct penstock_request request = call->job.request;
	struct penstock_attribute *copies = ps_call_attributes(call, request.attribute_count);
	for (size_t i = 0; copies && i < request.attribute_count; i++) {
		copies[i] = request.attributes[i];
		copies[i].name.bytes = ps_arena_copy(&call->arena, copies[i].name);
		copies[i].value.bytes = ps_arena_copy(&call->arena, copies[i].value);
	}
	return !call->arena.exhausted;
}

void ps_call_answer(struct call *call)
{
	call->stage = CALL_ANSWERED;
	if (call->is_released) {
		link_remove(&call->link); /* it is an orphan no more, even if its job is kept */
		ps_call_recycle_if_done(call);
	} else if (!call->is_submitting) {
		call->answered(call);
	}
}

void ps_call_reject(struct call *call, enum call_status status, const char *problem)
{
	call->reply = (struct call_reply){ .status = status, .problem = problem, .verdict = PENSTOCK_UNAVAILABLE };
	ps_idempotency_drop(&call->claim);
	ps_call_answer(call);
}

static void on_due(struct timer *timer)
{
	ps_call_answer(CONTAINER_OF(timer, struct call, timer));
}

void ps_call_answer_when_due(struct call *call, int64_t due_ns)
{
	call->timer.expired = on_due;
	if (call->holds && call->reply.wait_ns && !call->is_released) {
		ps_timer_set(call->worker->timers, &call->timer, due_ns);
		call->reply.wait_ns = 0;
		call->stage = CALL_HELD;
		return;
	}
	ps_call_answer(call);
}

bool ps_call_holds_permit(const struct call *call)
{
	const struct penstock_answer *answer = &call->job.answer;
	for (size_t i = 0; answer->holds && i < answer->outcome_count; i++) {
		const struct penstock_outcome *outcome = &answer->outcomes[i];
		if (!outcome->limit->algorithm && outcome->limit->count != PENSTOCK_UNLIMITED && !outcome->rule->shadow)
			return true;
	}
	return false;
}

/* Returns: false if memory is short. */
static bool gather_details(struct call *call)
{
	const struct penstock_answer *answer = &call->job.answer;
	struct rule_detail *details = ps_arena_take(&call->arena, answer->outcome_count * sizeof(*details));
	for (size_t i = 0; details && i < answer->outcome_count; i++) {
		const struct penstock_outcome *outcome = &answer->outcomes[i];
		const unsigned decimals = outcome->rule->decimals;
		const bool is_known = outcome->decision.verdict != PENSTOCK_UNAVAILABLE;
		details[i] = (struct rule_detail){ outcome->rule,
			                           outcome->decision.verdict,
			                           { limit_capacity(outcome->limit), decimals },
			                           { is_known ? outcome->decision.remaining : PENSTOCK_UNLIMITED,
			                             decimals } };
	}
	call->reply.details = details;
	call->reply.detail_count = details ? answer->outcome_count : 0;
	return details;
}

static void on_decided(struct penstock_job *job);

/* A call that its owner has released must not take a place in a queue. */
static struct penstock_job *prepare_job(struct call *call)
{
	call->stage = CALL_DECIDING;
	call->job.done = on_decided;
	call->job.context = call;
	call->job.request.waits = call->holds && !call->is_released;
	call->job.request.follows_reloads = true;
	/* A repeat may want details too. Asking for them also keeps a cached refusal from being recorded. */
	call->job.request.details = call->wants_details || call->claim;
	call->job.request.open_ns = call->receipt_policy == RECEIPT_ALWAYS ? call->ttls->receipt_ns : 0;
	return &call->job;
}

static void follow_reload(struct call *call)
{
	ps_call_pin_generation(call);
	const struct call_reply refusal = call->refresh ? call->refresh(call) : (struct call_reply){ 0 };
	if (refusal.status) {
		penstock_finish(&call->job);
		ps_call_reject(call, refusal.status, refusal.problem);
		return;
	}
	if (!penstock_resubmit(call->worker->caller, prepare_job(call)))
		on_decided(&call->job);
}

static void on_decided(struct penstock_job *job)
{
	struct call *call = job->context;
	const struct penstock_answer *answer = &job->answer;
	assert(call->stage == CALL_DECIDING);
	if (answer->status == -ESTALE) {
		follow_reload(call);
		return;
	}
	if (answer->status) {
		ps_call_reject(call, answer->status == -EINVAL ? REPLY_INVALID : REPLY_FAILED, answer->problem);
		return;
	}
	if (call->receipt_policy == RECEIPT_NEVER && ps_call_holds_permit(call)) {
		penstock_cancel(job);
		ps_call_reject(call, REPLY_IMPOSSIBLE,
		               "A concurrency rule covers this request, but a proxy never says when one ends.");
		return;
	}
	call->reply = (struct call_reply){ .verdict = answer->verdict,
		                           .rule = answer->rule ? answer->rule->name : NULL,
		                           .wait_ns = answer->wait_ns,
		                           .retry_after_ns = answer->retry_after_ns,
		                           .remaining = answer->remaining };
	const bool can_be_ended =
	        call->receipt_policy == RECEIPT_ALWAYS || (call->receipt_policy == RECEIPT_IF_NEEDED && answer->holds);
	int error = job->request.details && !gather_details(call) ? -ENOMEM : 0;
	if (!error && answer->verdict == PENSTOCK_ALLOW && can_be_ended)
		error = ps_receipt_issue(call, answer->due_ns);
	/* An error or `unavailable` is no decision, so the key may be tried again. */
	if (!error && call->claim && answer->verdict != PENSTOCK_UNAVAILABLE &&
	    !ps_call_record_reply(call, answer->due_ns))
		error = -ENOMEM;
	if (error) {
		ps_receipt_revoke(call);
		penstock_cancel(job);
		call->reply = REPLY_UNAVAILABLE;
	}
	if (error == -E2BIG) {
		ps_call_reject(call, REPLY_INVALID,
		               "The request's keys are too long for a receipt, or its rules too many.");
		return;
	}
	if (call->claim)
		ps_idempotency_drop(&call->claim);
	ps_call_answer_when_due(call, answer->due_ns);
}

/* A reload makes the engine read a pending request again, and by then the owner's input is gone. */
static void keep_request(struct call *call)
{
	if (call->refresh || call->claim || !ps_job_may_go_stale(&call->job) || ps_call_copy_attributes(call))
		return;
	penstock_finish(&call->job);
	ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
}

static void decide_jobs(struct penstock_job **jobs, size_t count)
{
	if (!count)
		return;
	penstock_submit(((struct call *)jobs[0]->context)->worker->caller, jobs, count);
	for (size_t i = 0; i < count; i++)
		if (jobs[i]->answer.status != -EINPROGRESS)
			on_decided(jobs[i]);
		else
			keep_request(jobs[i]->context);
}

void ps_call_pin_generation(struct call *call)
{
	--*call->users;
	call->users = call->worker->users;
	++*call->users;
}

void ps_call_decide(struct call *call)
{
	ps_call_pin_generation(call);
	decide_jobs((struct penstock_job *[]){ prepare_job(call) }, 1);
}

void ps_calls_submit(struct link *list, struct link *first)
{
	struct penstock_job *jobs[BATCH];
	size_t count = 0;
	for (struct link *link = first; link != list; link = link->next) {
		struct call *call = call_of(link);
		if (call->stage != CALL_NEW)
			continue;
		if (count == BATCH || call->idempotency_key.length) {
			decide_jobs(jobs, count);
			count = 0;
		}
		if (call->idempotency_key.length)
			ps_call_claim_key(call);
		else if (!call_has_inline_limit(call))
			jobs[count++] = prepare_job(call);
		else if (!ps_submit_inline(call->worker->caller, prepare_job(call), &call->inline_limit))
			on_decided(&call->job);
	}
	decide_jobs(jobs, count);
	for (struct link *link = first; link != list; link = link->next)
		call_of(link)->is_submitting = false;
}

bool ps_call_notice_hangup(struct call *call)
{
	penstock_job_stop_waiting(&call->job);
	return call->stage == CALL_HELD || penstock_job_is_queued(&call->job);
}

/* A call that holds the claim on an idempotency key goes on being decided, since a repeat will want its answer. */
static bool outlives_its_owner(const struct call *call)
{
	return call->stage == CALL_DECIDING && call->claim;
}

void ps_call_withdraw(struct call *call)
{
	if (call->is_recorded || outlives_its_owner(call))
		return;
	ps_receipt_revoke(call);
	penstock_cancel(&call->job);
}

void ps_call_overdraw(struct call *call, uint64_t cost)
{
	if (call_has_inline_limit(call))
		cost = least(cost, PENSTOCK_COUNT_MAX);
	penstock_settle(&call->job, &(struct penstock_request){ .cost.units = cost });
}

void ps_call_release(struct call *call)
{
	assert(!call->is_released);
	link_remove(&call->link);
	call->is_released = true;
	if (outlives_its_owner(call)) {
		list_append(&call->worker->orphans, &call->link);
		penstock_job_stop_waiting(&call->job); /* if it is in a queue, this frees its place and its key */
		return;
	}
	if (call->stage != CALL_ANSWERED) {
		ps_timer_cancel(call->worker->timers, &call->timer);
		ps_idempotency_drop(&call->claim);
		if (call->ending)
			call->ending->call = NULL;
		call->ending = NULL;
		ps_call_withdraw(call);
	}
	ps_call_recycle_if_done(call);
}

void ps_calls_withdraw(struct link *list)
{
	for (struct link *link = list->previous; link != list; link = link->previous)
		ps_call_withdraw(call_of(link));
}

void ps_calls_release(struct link *list)
{
	for (struct link *link = list->previous, *previous; link != list; link = previous) {
		previous = link->previous;
		ps_call_release(call_of(link));
	}
}
