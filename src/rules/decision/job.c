/* The life of a job, as its caller sees it: submitting it, waiting for it and ending it. */
#include <errno.h>
#include <stdlib.h>

#include "rules/decision/guard_stage.h"
#include "rules/decision/job.h"
#include "rules/decision/queue_stage.h"

enum {
	BATCH = 32,                  /* jobs whose keys are fetched together */
	SPARE_BYTES_MAX = 128 << 10, /* a spare receipt keeps no more scratch space than this */
};

FLATTEN bool ps_open_job(struct penstock_caller *caller, struct penstock_job *job, bool is_key_operation)
{
	struct penstock_receipt *receipt = caller->spare_receipts;
	if (receipt)
		caller->spare_receipts = receipt->next_spare;
	else
		receipt = calloc(1, sizeof(*receipt));
	job->receipt = receipt;
	if (!receipt) {
		ps_answer_failure(job, -ENOMEM, NULL, "Memory ran out.");
		return false;
	}
	caller->open_jobs++;
	arena_clear(&receipt->arena);
	receipt->caller = caller;
	receipt->job = job;
	receipt->slow = NULL;
	receipt->awaits = AWAITS_NOTHING;
	receipt->has_time = job->request.has_time;
	receipt->is_dry_run = job->request.rehearse;
	receipt->is_read_only = job->request.look_only || receipt->is_dry_run;
	receipt->part_count = receipt->local_count = receipt->shadow_count = receipt->shared_count = 0;
	receipt->blocks = receipt->is_refused = receipt->asked_store = receipt->admitted = false;
	return ps_plan(receipt, is_key_operation);
}

static void release_held(struct penstock_receipt *receipt)
{
	if (receipt && receipt->slow)
		ps_release(receipt, receipt_now(receipt));
}

static void close_receipt(struct penstock_receipt *receipt)
{
	release_held(receipt);
	receipt->caller->open_jobs--;
	counter_add(&receipt->caller->row->ended, 1);
	if (receipt->arena.blocks && receipt->arena.blocks->size > SPARE_BYTES_MAX)
		ps_arena_free(&receipt->arena);
	receipt->next_spare = receipt->caller->spare_receipts;
	receipt->caller->spare_receipts = receipt;
}

/* A fetch that misses the TLB holds up the instructions after it, so fetches overlap only if they are side by side. */
static void fetch_keys(const struct penstock_receipt *receipt)
{
	for (const struct rule_part *part = receipt->parts, *end = part + receipt->part_count; part < end; part++)
		if (part->local && part->key.length)
			ps_keyed_limiter_prefetch(part->local->keyed_limiter, part->local->key);
}

/* The clock is read only now, while the keys are on their way from memory. */
static void set_start(struct penstock_receipt *receipt, struct moment now)
{
	receipt->now = now;
	receipt->stage = receipt->slow ? STAGE_ROOM : STAGE_CHARGE;
	if (receipt->slow)
		receipt->slow->arrived_ns = now.monotonic_ns;
}

static size_t submit_batch(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count)
{
	struct penstock_receipt *planned[BATCH];
	size_t planned_count = 0, pending = 0;
	for (size_t i = 0; i < count; i++)
		if (ps_open_job(caller, jobs[i], false))
			planned[planned_count++] = jobs[i]->receipt;
	for (size_t i = 0; i < planned_count; i++)
		fetch_keys(planned[i]);
	struct moment now = { 0 };
	for (size_t i = 0; i < planned_count; i++) {
		if (!i || planned[i]->has_time || planned[i - 1]->has_time)
			now = engine_now(caller->engine, &planned[i]->job->request);
		set_start(planned[i], now);
		pending += !ps_advance(planned[i]);
	}
	return pending;
}

size_t penstock_submit(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count)
{
	size_t pending = 0;
	for (size_t first = 0; first < count; first += BATCH)
		pending += submit_batch(caller, jobs + first, least(count - first, BATCH));
	return pending;
}

static void inherit_progress(struct penstock_receipt *receipt, struct penstock_receipt *old)
{
	struct slow_path *slow = receipt->slow;
	slow->arrived_ns = old->slow->arrived_ns;
	slow->queued_ns = old->slow->queued_ns;
	slow->permit_wait_ns = old->slow->permit_wait_ns;
	slow->stops_waiting = old->slow->stops_waiting;
	slow->was_let_in = old->slow->was_let_in || (old->slow->visit && old->stage != STAGE_ROOM);
	ps_waits_transfer(old, receipt);
	ps_permits_transfer(old, receipt);
}

bool penstock_resubmit(struct penstock_caller *caller, struct penstock_job *job)
{
	struct penstock_receipt *old = job->receipt;
	const bool is_planned = ps_open_job(caller, job, false);
	if (is_planned) {
		ps_slow_path(job->receipt);
		set_start(job->receipt, old && old->has_time ? old->now : engine_now(caller->engine, &job->request));
	}
	if (is_planned && job->receipt->slow && old && old->slow)
		inherit_progress(job->receipt, old);
	if (old)
		close_receipt(old);
	return is_planned && !ps_advance(job->receipt);
}

void penstock_wait(struct penstock_job *job)
{
	while (job_is_pending(job)) {
		struct penstock_receipt *receipt = job->receipt;
		if (receipt->awaits == AWAITS_TURN)
			ps_wakeups_await(receipt);
		else
			receipt->caller->store->methods->wait(receipt->caller->store, &receipt->call);
	}
}

bool penstock_job_is_queued(struct penstock_job *job)
{
	const struct penstock_receipt *receipt = job->receipt;
	return job_is_pending(job) && receipt->awaits == AWAITS_TURN &&
	       (receipt->stage == STAGE_QUEUE || ps_permits_have_queued(receipt));
}

void penstock_job_stop_waiting(struct penstock_job *job)
{
	struct slow_path *slow = job_is_pending(job) ? job->receipt->slow : NULL;
	if (!slow)
		return;
	slow->stops_waiting = true;
	if (job->receipt->awaits == AWAITS_TURN)
		ps_wake(slow);
}

struct penstock_answer penstock_decide(struct penstock_caller *caller, const struct penstock_request *request)
{
	struct penstock_job *job = &caller->own_job;
	penstock_finish(job);
	job->request = *request;
	if (ps_open_job(caller, job, false)) {
		fetch_keys(job->receipt);
		job->receipt->blocks = true;
		set_start(job->receipt, engine_now(caller->engine, request));
		if (!ps_advance(job->receipt))
			penstock_wait(job);
	}
	release_held(job->receipt);
	job->answer.holds = false;
	return job->answer;
}

void penstock_release(struct penstock_job *job)
{
	if (!job->answer.status)
		release_held(job->receipt);
}

void penstock_finish(struct penstock_job *job)
{
	struct penstock_receipt *receipt = job->receipt;
	if (!receipt)
		return;
	if (job_is_pending(job))
		ps_abandon(receipt);
	job->receipt = NULL;
	close_receipt(receipt);
}
