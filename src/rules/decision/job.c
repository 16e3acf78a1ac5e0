/* The life of a job, as its caller sees it: submitting it, waiting for it and ending it. */
#include <errno.h>
#include <stdlib.h>

#include "rules/decision/job.h"
#include "rules/guard/permits.h"
#include "rules/wait/stage.h"

enum {
	BATCH = 32,                  /* jobs whose keys are fetched together */
	SPARE_BYTES_MAX = 128 << 10, /* a spare receipt keeps no more scratch space than this */
};

FLATTEN bool ps_open_job(struct penstock_caller *caller, struct penstock_job *job, bool is_upkeep)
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
	receipt->progress = NULL;
	receipt->awaits = AWAITS_NOTHING;
	receipt->has_time = job->request.has_time;
	receipt->rehearses = job->request.rehearse;
	receipt->looks = job->request.look_only || receipt->rehearses;
	receipt->part_count = receipt->local_count = receipt->shadow_count = receipt->shared_count = 0;
	receipt->blocks = receipt->barred = receipt->asked_store = receipt->admitted = false;
	return ps_plan(receipt, is_upkeep);
}

static void let_go(struct penstock_receipt *receipt)
{
	if (receipt && receipt->progress)
		ps_release(receipt, receipt_now(receipt));
}

static void close_receipt(struct penstock_receipt *receipt)
{
	let_go(receipt);
	receipt->caller->open_jobs--;
	tally_add(&receipt->caller->row->ended, 1);
	if (receipt->arena.blocks && receipt->arena.blocks->size > SPARE_BYTES_MAX)
		ps_arena_free(&receipt->arena);
	receipt->next_spare = receipt->caller->spare_receipts;
	receipt->caller->spare_receipts = receipt;
}

/* A fetch that misses the TLB holds up the instructions after it, so fetches overlap only if they are side by side. */
static void fetch_keys(const struct penstock_receipt *receipt)
{
	for (const struct part *part = receipt->parts, *end = part + receipt->part_count; part < end; part++)
		if (part->local && part->key.length)
			ps_ledger_prefetch(part->local->ledger, part->local->key);
}

/* The clock is read only now, while the keys are on their way from memory. */
static void set_start(struct penstock_receipt *receipt, struct moment now)
{
	receipt->now = now;
	receipt->stage = receipt->progress ? STAGE_ROOM : STAGE_CHARGE;
	if (receipt->progress)
		receipt->progress->arrived_ns = now.monotonic_ns;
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

static void take_standing(struct penstock_receipt *receipt, struct penstock_receipt *old)
{
	struct progress *progress = receipt->progress;
	progress->arrived_ns = old->progress->arrived_ns;
	progress->queued_ns = old->progress->queued_ns;
	progress->permit_wait_ns = old->progress->permit_wait_ns;
	progress->stops_waiting = old->progress->stops_waiting;
	progress->was_let_in = old->progress->was_let_in || (old->progress->visit && old->stage != STAGE_ROOM);
	ps_waits_transfer(old, receipt);
	ps_permits_transfer(old, receipt);
}

bool penstock_resubmit(struct penstock_caller *caller, struct penstock_job *job)
{
	struct penstock_receipt *old = job->receipt;
	const bool is_planned = ps_open_job(caller, job, false);
	if (is_planned) {
		ps_progress(job->receipt);
		set_start(job->receipt, old && old->has_time ? old->now : engine_now(caller->engine, &job->request));
	}
	if (is_planned && job->receipt->progress && old && old->progress)
		take_standing(job->receipt, old);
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
	struct progress *progress = job_is_pending(job) ? job->receipt->progress : NULL;
	if (!progress)
		return;
	progress->stops_waiting = true;
	if (job->receipt->awaits == AWAITS_TURN)
		ps_wake(progress);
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
	let_go(job->receipt);
	job->answer.holds = false;
	return job->answer;
}

void penstock_release(struct penstock_job *job)
{
	if (!job->answer.status)
		let_go(job->receipt);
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
