/* The life of a job: charging all of its rules or none, and ending it. */
#include <errno.h>
#include <stdlib.h>

#include "rules/engine.h"
#include "rules/guard/escort.h"
#include "rules/room/visit.h"
#include "rules/text.h"

enum {
	BATCH = 32,                  /* jobs whose keys are fetched together */
	SPARE_BYTES_MAX = 128 << 10, /* a spare receipt keeps no more scratch space than this */
};

static void store_answered(struct penstock_store_call *call);

/* Returns: whether the job is planned, and ready to be charged once it has a time. Else it has its answer. */
IN_ONE_PIECE static bool open_job(struct penstock_caller *caller, struct penstock_job *job)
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
	receipt->call = (struct penstock_store_call){ .rehearse = job->request.rehearse, .done = store_answered };
	receipt->caller = caller;
	receipt->job = job;
	receipt->visit = NULL;
	receipt->escort = NULL;
	receipt->has_time = job->request.has_time;
	receipt->rehearses = job->request.rehearse;
	receipt->looks = job->request.look_only || receipt->rehearses;
	receipt->part_count = receipt->local_count = receipt->shadow_count = 0;
	receipt->barred = receipt->asked_store = receipt->admitted = false;
	return ps_plan(receipt);
}

static void let_go(const struct penstock_receipt *receipt)
{
	if (receipt && receipt->escort)
		ps_escort_release(receipt->escort, receipt_now(receipt));
}

static void close_job(struct penstock_job *job)
{
	struct penstock_receipt *receipt = job->receipt;
	job->receipt = NULL;
	let_go(receipt);
	receipt->caller->open_jobs--;
	tally_add(&receipt->caller->row->ended, 1);
	if (receipt->arena.blocks && receipt->arena.blocks->size > SPARE_BYTES_MAX)
		ps_arena_free(&receipt->arena);
	receipt->next_spare = receipt->caller->spare_receipts;
	receipt->caller->spare_receipts = receipt;
}

OUT_OF_LINE void ps_give_back_locals(struct penstock_receipt *receipt, struct moment now)
{
	for (struct charge *charge = receipt->locals; charge < receipt->locals + receipt->local_count; charge++) {
		if (!charge->cost || receipt->rehearses || charge->decision.remaining == PENSTOCK_UNLIMITED)
			continue;
		ps_ledger_settle(charge, 0, now);
		charge->decision.remaining = charge->uncharged_remaining;
	}
}

bool ps_conclude(struct penstock_receipt *receipt, struct moment now)
{
	for (size_t i = 0; receipt->admitted && i < receipt->call.count; i++) {
		const struct penstock_store_charge *charge = &receipt->call.charges[i];
		if (!charge->shadow && charge->decision.verdict != PENSTOCK_ALLOW) {
			receipt->admitted = false;
			ps_give_back_locals(receipt, now);
		}
	}
	for (size_t i = 0; i < receipt->shadow_count; i++)
		ps_ledger_decide(&receipt->shadows[i], 1, now, receipt->admitted && !receipt->rehearses);
	if (receipt->admitted && receipt->caller->engine->lineage->journal)
		ps_journal_admission(receipt);
	if (receipt->escort)
		ps_escort_conclude(receipt->escort, now);
	ps_answer(receipt, later(now.monotonic_ns - receipt->now.monotonic_ns, 0));
	return !receipt->visit || ps_visit_end(receipt->visit);
}

static void store_answered(struct penstock_store_call *call)
{
	struct penstock_receipt *receipt = (struct penstock_receipt *)call;
	if (ps_conclude(receipt, receipt_now(receipt)) && receipt->job->done)
		receipt->job->done(receipt->job);
}

IN_ONE_PIECE bool ps_charge_rates(struct penstock_receipt *receipt)
{
	const bool allowed =
	        !receipt->local_count || ps_ledger_decide(receipt->locals, receipt->local_count, receipt->now,
	                                                  !receipt->barred && !receipt->rehearses);
	receipt->admitted = allowed && !receipt->barred;
	receipt->asked_store = receipt->admitted && receipt->call.count;
	struct penstock_store *store = receipt->caller->store;
	if (receipt->asked_store && !store->methods->submit(store, &receipt->call)) {
		ps_answer_failure(receipt->job, -EINPROGRESS, NULL, "The store has not answered yet.");
		return false;
	}
	return ps_conclude(receipt, receipt->now);
}

bool ps_charge_job(struct penstock_receipt *receipt)
{
	return receipt->escort ? ps_escort_begin(receipt->escort) : ps_charge_rates(receipt);
}

/* A fetch that misses the TLB holds up the instructions after it, so fetches overlap only if they are side by side. */
static void fetch_keys(const struct penstock_receipt *receipt)
{
	for (const struct part *part = receipt->parts, *end = part + receipt->part_count; part < end; part++)
		if (part->local && part->key.length)
			ps_ledger_prefetch(part->local->ledger, part->local->key);
}

/* The clock is read only now, while the keys are on their way from memory. */
static bool start_job(struct penstock_receipt *receipt, struct moment now)
{
	receipt->now = now;
	return receipt->visit ? ps_visit_begin(receipt->visit) : ps_charge_job(receipt);
}

static size_t submit_batch(struct penstock_caller *caller, struct penstock_job *const *jobs, size_t count)
{
	struct penstock_receipt *planned[BATCH];
	size_t planned_count = 0, pending = 0;
	for (size_t i = 0; i < count; i++)
		if (open_job(caller, jobs[i]))
			planned[planned_count++] = jobs[i]->receipt;
	for (size_t i = 0; i < planned_count; i++)
		fetch_keys(planned[i]);
	struct moment now = { 0 };
	for (size_t i = 0; i < planned_count; i++) {
		if (!i || planned[i]->has_time || planned[i - 1]->has_time)
			now = engine_now(caller->engine, &planned[i]->job->request);
		pending += !start_job(planned[i], now);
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

static bool is_pending(const struct penstock_job *job)
{
	return job->receipt && job->answer.status == -EINPROGRESS;
}

void penstock_wait(struct penstock_job *job)
{
	while (is_pending(job)) {
		struct penstock_store *store = job->receipt->caller->store;
		struct penstock_store_call *errand = ps_visit_awaited(job->receipt->visit);
		if (escort_is_pending(job->receipt->escort))
			ps_escort_wait(job->receipt->escort);
		else
			store->methods->wait(store, errand ? errand : &job->receipt->call);
	}
}

struct penstock_answer penstock_decide(struct penstock_caller *caller, const struct penstock_request *request)
{
	struct penstock_job *job = &caller->own_job;
	penstock_finish(job);
	job->request = *request;
	if (open_job(caller, job)) {
		fetch_keys(job->receipt);
		job->receipt->call.blocks = true;
		if (!start_job(job->receipt, engine_now(caller->engine, request)))
			penstock_wait(job);
	}
	let_go(job->receipt);
	job->answer.holds = false;
	return job->answer;
}

void penstock_finish(struct penstock_job *job)
{
	struct penstock_receipt *receipt = job->receipt;
	if (!receipt)
		return;
	if (is_pending(job)) {
		if (ps_visit_awaited(receipt->visit)) {
			ps_visit_cancel(receipt->visit);
		} else if (!escort_is_pending(receipt->escort)) {
			receipt->caller->store->methods->cancel(receipt->caller->store, &receipt->call);
			ps_give_back_locals(receipt, receipt_now(receipt));
		}
		ps_answer_failure(job, -ECANCELED, NULL, "The request was cancelled.");
	}
	close_job(job);
}

static const struct penstock_text *find_attribute(const struct penstock_request *request, const char *name)
{
	for (size_t i = 0; i < request->attribute_count; i++)
		if (text_is(request->attributes[i].name, name))
			return &request->attributes[i].value;
	return NULL;
}

/* Set *cost to what the part truly cost, if the truth says. Returns: false if the rule cannot take that. */
static bool true_cost(const struct part *part, const struct penstock_request *truth, uint64_t *cost)
{
	const struct rule *rule = part->rule;
	const struct penstock_text *given = rule->public.cost ? find_attribute(truth, rule->public.cost) : NULL;
	const bool told =
	        truth->look_only || (rule->public.cost ? given != NULL : truth->cost.units && !rule->fixed_cost);
	return !told || !ps_rule_cost(rule, truth, given, cost);
}

void ps_settle_part(const struct penstock_receipt *receipt, const struct part *part,
                    const struct penstock_request *truth, struct moment now)
{
	if (part_decision(part)->verdict != PENSTOCK_ALLOW || (part->guard && part->guard->is_refunded))
		return; /* it has no rate, or is a shadow rule that would have refused */
	if (receipt->rehearses)
		return;
	const uint64_t charged = part->local ? part->local->cost : part->shared->cost;
	uint64_t cost = charged;
	if (!true_cost(part, truth, &cost) || cost == charged)
		return;
	if (part->local)
		ps_ledger_settle(part->local, cost, now);
	else
		receipt->caller->store->methods->settle(receipt->caller->store, part->shared, cost);
	ps_journal_settlement(receipt, part, cost, now);
}

void ps_take_back(struct penstock_receipt *receipt)
{
	static const struct penstock_request nothing = { .look_only = true };
	for (size_t i = 0; receipt->admitted && i < receipt->part_count; i++)
		ps_settle_part(receipt, &receipt->parts[i], &nothing, receipt_now(receipt));
	let_go(receipt);
	receipt->admitted = false;
}

int penstock_settle(struct penstock_job *job, const struct penstock_request *truth)
{
	const struct penstock_receipt *receipt = job->receipt;
	if (receipt && receipt->admitted && !is_pending(job)) {
		uint64_t cost;
		for (size_t i = 0; i < receipt->part_count; i++)
			if (!receipt->parts[i].rule->public.shadow && !true_cost(&receipt->parts[i], truth, &cost))
				return -EINVAL;
		const struct moment now =
		        truth->has_time ? engine_now(receipt->caller->engine, truth) : receipt_now(receipt);
		for (size_t i = 0; i < receipt->part_count; i++)
			ps_settle_part(receipt, &receipt->parts[i], truth, now);
	}
	penstock_finish(job);
	return 0;
}

void penstock_cancel(struct penstock_job *job)
{
	penstock_settle(job, &(struct penstock_request){ .look_only = true });
}

static void forget_part(const struct penstock_receipt *receipt, const struct part *part)
{
	if (part->local)
		ps_ledger_reset(part->local->ledger, part->local->key);
	if (part->shared)
		receipt->caller->store->methods->reset(receipt->caller->store, part->shared);
	if (part->guard)
		ps_lockout_lift(receipt, part->guard);
	ps_journal_event(receipt, part, JOURNAL_RESET, receipt->now);
}

static void refund_part(const struct penstock_receipt *receipt, const struct part *part)
{
	if (part->local && part->local->cost)
		ps_ledger_refund(part->local->ledger, part->local->key, part->local->cost, receipt->now);
	if (part->shared && part->shared->cost)
		receipt->caller->store->methods->refund(receipt->caller->store, part->shared);
}

/* Act on the request's keys without deciding it. `only`: one rule, or NULL for all that cover it. */
static int visit_parts(struct penstock_caller *caller, struct penstock_request request,
                       const struct penstock_rule *only,
                       void (*visit)(const struct penstock_receipt *receipt, const struct part *part))
{
	struct penstock_job job = { .request = request };
	const bool planned = open_job(caller, &job);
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
	struct penstock_request look = *request;
	look.look_only = true;
	return visit_parts(caller, look, rule, forget_part);
}

int penstock_give_back(struct penstock_caller *caller, const struct penstock_request *request)
{
	return visit_parts(caller, *request, NULL, refund_part);
}
