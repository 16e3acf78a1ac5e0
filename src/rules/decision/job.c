/* The life of a job, as its caller sees it: submitting it, waiting for it and ending it. */
#include <errno.h>
#include <stdlib.h>

#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"

enum {
	BATCH = 32,                  /* jobs whose keys are fetched together */
	SPARE_BYTES_MAX = 128 << 10, /* a spare evaluation keeps no more scratch space than this */
};

struct evaluation *ps_open_evaluation(struct penstock_caller *caller, struct penstock_job *job)
{
	struct evaluation *eval = caller->spares;
	if (eval)
		caller->spares = eval->next_spare;
	else
		eval = calloc(1, sizeof(*eval));
	job->receipt = (void *)eval;
	if (!eval) {
		ps_answer_failure(job, -ENOMEM, NULL, "Memory ran out.");
		return NULL;
	}
	caller->open_jobs++;
	arena_clear(&eval->arena);
	eval->caller = caller;
	eval->job = job;
	eval->slow = NULL;
	eval->trace = NULL;
	eval->awaits = AWAITS_NOTHING;
	eval->has_time = job->request.has_time;
	eval->is_dry_run = job->request.rehearse;
	eval->is_read_only = job->request.look_only || eval->is_dry_run;
	eval->part_count = eval->local_count = eval->shadow_count = eval->shared_count = 0;
	eval->blocks = eval->has_blocked = eval->is_refused = eval->asked_store = eval->admitted = false;
	return eval;
}

FLATTEN struct evaluation *ps_open_job(struct penstock_caller *caller, struct penstock_job *job, bool is_key_operation)
{
	struct evaluation *eval = ps_open_evaluation(caller, job);
	return eval && ps_plan(eval, is_key_operation) ? eval : NULL;
}

static void release_held(struct evaluation *eval)
{
	if (eval && needs_release(eval->slow))
		ps_release(eval, eval_now(eval));
}

/* No report will come any more. */
static void end_request(struct evaluation *eval)
{
	if (!eval || !eval->slow)
		return;
	release_held(eval);
	if (eval->slow->has_open_charges && eval->admitted)
		ps_keep_charges(eval);
}

static void close_evaluation(struct evaluation *eval)
{
	end_request(eval);
	if (UNLIKELY(eval->inline_rule)) {
		ps_inline_rule_release(eval->caller, eval->inline_rule);
		eval->inline_rule = NULL;
	}
	assert(eval->caller->open_jobs && !eval->awaits);
	assert(!eval->slow || !eval->slow->wakeup.sequence);
	eval->caller->open_jobs--;
	counter_add(&eval->caller->row->ended, 1);
	if (eval->arena.blocks && eval->arena.blocks->size > SPARE_BYTES_MAX)
		ps_arena_free(&eval->arena);
	eval->next_spare = eval->caller->spares;
	eval->caller->spares = eval;
}

/* A prefetch that misses the TLB stalls the instructions after it, so prefetches overlap only if they are issued
 * together. */
static void prefetch_keys(const struct evaluation *eval)
{
	for (const struct rule_part *part = eval->parts, *end = part + eval->part_count; part < end; part++)
		if (part->local && part->key.length)
			ps_keyed_limiter_prefetch(part->local->keyed_limiter, part->local->key);
}

/* The clock is read this late so that it overlaps with the prefetches. */
static void set_start(struct evaluation *eval, struct moment now)
{
	eval->now = now;
	eval->stage = !eval->slow ? STAGE_CHARGE : eval->slow->room ? STAGE_ROOM : stage_after_room(eval);
	if (!eval->slow)
		return;
	eval->slow->arrived_ns = now.monotonic_ns;
	if (eval->job->request.operation)
		eval->stage = STAGE_ADJUST;
}

static size_t submit_batch(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count)
{
	struct evaluation *planned[BATCH];
	size_t planned_count = 0, pending = 0;
	for (size_t i = 0; i < count; i++)
		if ((planned[planned_count] = ps_open_job(caller, jobs[i], false)))
			planned_count++;
	for (size_t i = 0; i < planned_count; i++)
		prefetch_keys(planned[i]);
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

static void inherit_progress(struct evaluation *eval, struct evaluation *old)
{
	struct slow_path *slow = eval->slow;
	slow->arrived_ns = old->slow->arrived_ns;
	slow->queued_ns = old->slow->queued_ns;
	slow->permit_wait_ns = old->slow->permit_wait_ns;
	slow->stops_waiting = old->slow->stops_waiting;
	slow->was_let_in = old->slow->was_let_in || (old->slow->room && old->stage > STAGE_STOCK_REPLY);
	ps_waits_transfer(old, eval);
	ps_permits_transfer(old, eval);
}

bool penstock_resubmit(struct penstock_caller *caller, struct penstock_job *job)
{
	struct evaluation *old = evaluation_of(job);
	struct evaluation *eval = ps_open_job(caller, job, false);
	if (eval) {
		ps_slow_path(eval);
		set_start(eval, old && old->has_time ? old->now : engine_now(caller->engine, &job->request));
	}
	if (eval && eval->slow && old && old->slow)
		inherit_progress(eval, old);
	if (old)
		close_evaluation(old);
	return eval && !ps_advance(eval);
}

void penstock_wait(struct penstock_job *job)
{
	while (job_is_pending(job)) {
		struct evaluation *eval = evaluation_of(job);
		eval->has_blocked = true;
		if (eval->awaits == AWAITS_TURN)
			ps_wakeups_await(eval);
		else
			eval->caller->store->methods->wait(eval->caller->store, &eval->call);
	}
}

bool penstock_job_is_queued(struct penstock_job *job)
{
	const struct evaluation *eval = evaluation_of(job);
	return job_is_pending(job) && eval->awaits == AWAITS_TURN &&
	       (eval->stage == STAGE_QUEUE || ps_permits_have_queued(eval));
}

void penstock_job_stop_waiting(struct penstock_job *job)
{
	struct slow_path *slow = job_is_pending(job) ? evaluation_of(job)->slow : NULL;
	if (!slow)
		return;
	slow->stops_waiting = true;
	if (evaluation_of(job)->awaits == AWAITS_TURN)
		ps_wake(slow);
}

struct penstock_answer penstock_decide(struct penstock_caller *caller, const struct penstock_request *request)
{
	struct penstock_job *job = &caller->own_job;
	penstock_finish(job);
	job->request = *request;
	struct evaluation *eval = ps_open_job(caller, job, false);
	if (eval) {
		prefetch_keys(eval);
		eval->blocks = true;
		set_start(eval, engine_now(caller->engine, request));
		if (!ps_advance(eval))
			penstock_wait(job);
	}
	end_request(evaluation_of(job));
	job->answer.holds = false;
	return job->answer;
}

void penstock_release(struct penstock_job *job)
{
	if (!job->answer.status)
		release_held(evaluation_of(job));
}

void penstock_finish(struct penstock_job *job)
{
	struct evaluation *eval = evaluation_of(job);
	if (!eval)
		return;
	if (job_is_pending(job))
		ps_abandon(eval);
	job->receipt = NULL;
	close_evaluation(eval);
}
