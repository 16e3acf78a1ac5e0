/* Takes a request from stage to stage. Only this file suspends a job, resumes it and calls its `done`. */
#include <errno.h>

#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/trace.h"

#define TO(stage) (1U << STAGE_##stage)
#define TO_CONCLUSION (TO(DETAILS_REPLY) | TO(TICKET) | TO(ANSWERED))
#define TO_PLACE_IN_LINE (TO(NUMBER_REPLY) | TO(SYNC_REPLY) | TO(ANSWERED))

/* The state machine: each stage's function, and the stages that it may return. */
static const struct {
	enum stage (*run)(struct evaluation *eval);
	unsigned successors;
} STAGES[STAGE_ANSWERED] = {
	[STAGE_ROOM] = { ps_stage_room, TO(ROOM) | TO(STOCK_REPLY) | TO(OVERRIDE) | TO(PRECHECK) | TO_CONCLUSION },
	[STAGE_STOCK_REPLY] = { ps_stage_stock_reply, TO(OVERRIDE) | TO(PRECHECK) | TO_CONCLUSION },
	[STAGE_OVERRIDE] = { ps_stage_override, TO(OVERRIDE_REPLY) | TO(FORMER_SCOPE) },
	[STAGE_OVERRIDE_REPLY] = { ps_stage_override_reply, TO(FORMER_SCOPE) },
	[STAGE_FORMER_SCOPE] = { ps_stage_former_scope, TO(FORMER_SCOPE_REPLY) | TO(PRECHECK) },
	[STAGE_FORMER_SCOPE_REPLY] = { ps_stage_former_scope_reply, TO(PRECHECK) },
	[STAGE_PRECHECK] = { ps_stage_precheck,
	                     TO(PRECHECK_REPLY) | TO(RESERVE) | TO(PERMIT) | TO(CHARGE) | TO_CONCLUSION },
	[STAGE_PRECHECK_REPLY] = { ps_stage_precheck_reply, TO(RESERVE) | TO(CHARGE) | TO_CONCLUSION },
	[STAGE_RESERVE] = { ps_stage_reserve,
	                    TO(PRECHECK) | TO(RESERVE_REPLY) | TO(ENTER) | TO(QUEUE) | TO(PERMIT) | TO(CHARGE) },
	[STAGE_RESERVE_REPLY] = { ps_stage_reserve_reply, TO(ENTER) | TO(QUEUE) | TO(CHARGE) | TO_CONCLUSION },
	[STAGE_ENTER] = { ps_stage_enter, TO(ENTER_REPLY) | TO(QUEUE) },
	[STAGE_ENTER_REPLY] = { ps_stage_enter_reply, TO(QUEUE) | TO_PLACE_IN_LINE },
	[STAGE_QUEUE] = { ps_stage_queue, TO(PRECHECK) | TO(QUEUE) | TO(CHARGE) },
	[STAGE_PERMIT] = { ps_stage_permit, TO(PERMIT) | TO(PROCEED) | TO(CHARGE) },
	[STAGE_PROCEED] = { ps_stage_proceed, TO(PRECHECK) | TO(CHARGE) },
	[STAGE_CHARGE] = { ps_stage_charge, TO(CHARGE_REPLY) | TO(RESERVE_REPLY) | TO_CONCLUSION },
	[STAGE_CHARGE_REPLY] = { ps_stage_charge_reply, TO(RESERVE_REPLY) | TO_CONCLUSION },
	[STAGE_DETAILS_REPLY] = { ps_stage_details_reply, TO(TICKET) | TO(ANSWERED) },
	[STAGE_TICKET] = { ps_stage_ticket, TO(SPEND_REPLY) | TO(PASS_REPLY) | TO(RETURN_REPLY) | TO_PLACE_IN_LINE },
	[STAGE_SPEND_REPLY] = { ps_stage_spend_reply, TO(PASS_REPLY) | TO(RETURN_REPLY) | TO_PLACE_IN_LINE },
	[STAGE_PASS_REPLY] = { ps_stage_pass_reply, TO_PLACE_IN_LINE },
	[STAGE_RETURN_REPLY] = { ps_stage_return_reply, TO(SYNC_REPLY) | TO(ANSWERED) },
	[STAGE_NUMBER_REPLY] = { ps_stage_number_reply, TO(SYNC_REPLY) | TO(ANSWERED) },
	[STAGE_SYNC_REPLY] = { ps_stage_sync_reply, TO(ANSWERED) },
	[STAGE_ADJUST] = { ps_stage_adjust, TO(ADJUST_REPLY) | TO(ANSWERED) },
	[STAGE_ADJUST_REPLY] = { ps_stage_adjust_reply, TO(ADJUST_REPLY) | TO(ANSWERED) },
};

/* Most requests have only STAGE_CHARGE, so that one is called directly. */
static enum stage run_stage(struct evaluation *eval)
{
	const enum stage stage = eval->stage;
	assert(!eval->awaits);
	assert(eval->slow || stage == STAGE_CHARGE || stage == STAGE_CHARGE_REPLY);
	const enum stage next = stage == STAGE_CHARGE ? ps_stage_charge(eval) : STAGES[stage].run(eval);
	assert(STAGES[stage].successors >> next & 1);
	assert(!eval->awaits || next != STAGE_ANSWERED);
	return next;
}

/* Whether a reload sends the job back to its caller. That is too late from STAGE_CHARGE on. A request that has just
 * reserved a slot must first join the queue, so that its place can be transferred. */
static bool is_stale(const struct evaluation *eval)
{
	return eval->stage < STAGE_CHARGE && eval->caller->engine->is_replaced && eval->job->request.follows_reloads &&
	       (eval->stage < STAGE_RESERVE_REPLY || eval->stage >= STAGE_QUEUE);
}

/* Returns: true if the job was cancelled here instead, because its client has stopped waiting. */
static bool suspend(struct evaluation *eval)
{
	struct penstock_job *job = eval->job;
	ps_answer_failure(job, -EINPROGRESS, NULL,
	                  eval->awaits == AWAITS_STORE ? "The store has not answered yet."
	                                               : "The request is waiting for its turn.");
	if (!eval->slow || !eval->slow->stops_waiting || !penstock_job_is_queued(job))
		return false;
	ps_abandon(eval);
	return true;
}

bool ps_advance(struct evaluation *eval)
{
	while (eval->stage != STAGE_ANSWERED) {
		if (is_stale(eval)) {
			ps_answer_failure(eval->job, -ESTALE, NULL, "The rules changed while the request was waiting.");
			return true;
		}
		eval->stage = run_stage(eval);
		if (eval->awaits)
			return suspend(eval);
	}
	if (UNLIKELY(eval->trace))
		ps_trace_answer(eval);
	return true;
}

/* ---- Waiting ---- */

static void end_store_call(struct evaluation *eval)
{
	if (eval->call.errand)
		ps_room_stage_end_call(eval);
}

void ps_resume(struct evaluation *eval, struct moment now)
{
	assert(eval->awaits);
	struct penstock_job *job = eval->job;
	if (eval->stage < STAGE_CHARGE_REPLY)
		eval->now = moment_of(now.monotonic_ns, now.unix_ns);
	if (eval->awaits == AWAITS_STORE)
		end_store_call(eval);
	eval->awaits = AWAITS_NOTHING;
	if (!ps_advance(eval) || !job->done)
		return;
	struct penstock_caller *caller = eval->caller;
	caller->done_depth++;
	job->done(job);
	caller->done_depth--;
}

static void on_store_answer(struct penstock_store_call *call)
{
	struct evaluation *eval = CONTAINER_OF(call, struct evaluation, call);
	ps_resume(eval, eval_now(eval));
}

enum stage ps_call_store(struct evaluation *eval, struct penstock_store_call call, enum stage next)
{
	struct penstock_store *store = eval->caller->store;
	eval->call = call;
	eval->call.done = on_store_answer;
	if (store->methods->submit(store, &eval->call))
		end_store_call(eval);
	else
		eval->awaits = AWAITS_STORE;
	return next;
}

NOINLINE enum stage ps_ask_store(struct evaluation *eval, struct penstock_store_charge *charges, size_t count,
                                 bool rehearse, enum stage next)
{
	for (struct penstock_store_charge *charge = charges; charge < charges + count; charge++)
		charge->unasked = charge->is_estimate = charge->is_new_key = false;
	return ps_call_store(eval, (struct penstock_store_call){ charges, count, rehearse, .blocks = eval->blocks },
	                     next);
}

enum stage ps_await_turn(struct evaluation *eval, int64_t deadline_ns, enum stage next)
{
	assert(eval->slow->has_waited); /* or ps_release would leave its wakeup set */
	eval->awaits = AWAITS_TURN;
	ps_wake_at(eval->slow, deadline_ns);
	return next;
}

/* ---- Releasing ---- */

NOINLINE void ps_release(struct evaluation *eval, struct moment now)
{
	if (eval->slow->waits)
		ps_waits_release(eval, now);
	ps_permits_release(eval, now);
	if (eval->slow->key_quotas)
		ps_key_quotas_release(eval, now);
	if (eval->slow->has_waited)
		ps_wakeup_cancel(eval->slow);
	eval->slow->has_waited = false;
}

void ps_abandon(struct evaluation *eval)
{
	assert(eval->awaits);
	if (eval->awaits == AWAITS_STORE) {
		eval->caller->store->methods->cancel(eval->caller->store, &eval->call);
		end_store_call(eval);
	}
	if (eval->stage == STAGE_CHARGE_REPLY) {
		ps_refund_locals(eval, eval_now(eval));
		eval->admitted = false;
	}
	ps_undo_admission(eval);
	eval->awaits = AWAITS_NOTHING;
	eval->stage = STAGE_ANSWERED;
	ps_answer_failure(eval->job, -ECANCELED, NULL, "The request was cancelled.");
}
