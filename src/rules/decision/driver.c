/* Takes a request from stage to stage. Only this file suspends a job, resumes it and calls its `done`. */
#include <errno.h>

#include "rules/decision/guard_stage.h"
#include "rules/decision/queue_stage.h"
#include "rules/decision/room_stage.h"

static enum stage run_stage(struct penstock_receipt *receipt)
{
	static enum stage (*const stages[STAGE_ANSWERED])(struct penstock_receipt *) = {
		[STAGE_ROOM] = ps_stage_room,
		[STAGE_OVERRIDE] = ps_stage_override,
		[STAGE_OVERRIDE_REPLY] = ps_stage_override_reply,
		[STAGE_FORMER_SCOPE] = ps_stage_former_scope,
		[STAGE_FORMER_SCOPE_REPLY] = ps_stage_former_scope_reply,
		[STAGE_PRECHECK] = ps_stage_precheck,
		[STAGE_PRECHECK_REPLY] = ps_stage_precheck_reply,
		[STAGE_RESERVE] = ps_stage_reserve,
		[STAGE_RESERVE_REPLY] = ps_stage_reserve_reply,
		[STAGE_ENTER] = ps_stage_enter,
		[STAGE_ENTER_REPLY] = ps_stage_enter_reply,
		[STAGE_QUEUE] = ps_stage_queue,
		[STAGE_PERMIT] = ps_stage_permit,
		[STAGE_PROCEED] = ps_stage_proceed,
		[STAGE_CHARGE] = ps_stage_charge,
		[STAGE_CHARGE_REPLY] = ps_stage_charge_reply,
		[STAGE_TICKET] = ps_stage_ticket,
		[STAGE_SPEND_REPLY] = ps_stage_spend_reply,
		[STAGE_NUMBER_REPLY] = ps_stage_number_reply,
		[STAGE_SYNC_REPLY] = ps_stage_sync_reply,
	};
	return receipt->stage == STAGE_CHARGE ? ps_stage_charge(receipt) : stages[receipt->stage](receipt);
}

/* From STAGE_CHARGE on the request is decided, and a place that was just reserved must first be taken up. */
static bool is_stale(const struct penstock_receipt *receipt)
{
	return receipt->stage < STAGE_CHARGE && receipt->caller->engine->is_replaced &&
	       receipt->job->request.follows_reloads &&
	       (receipt->stage < STAGE_RESERVE_REPLY || receipt->stage >= STAGE_QUEUE);
}

/* Returns: whether the job has its answer after all. */
static bool suspend(struct penstock_receipt *receipt)
{
	struct penstock_job *job = receipt->job;
	ps_answer_failure(job, -EINPROGRESS, NULL,
	                  receipt->awaits == AWAITS_STORE ? "The store has not answered yet."
	                                                  : "The request is waiting for its turn.");
	if (!receipt->slow || !receipt->slow->stops_waiting || !penstock_job_is_queued(job))
		return false;
	ps_abandon(receipt);
	return true;
}

bool ps_advance(struct penstock_receipt *receipt)
{
	while (receipt->stage != STAGE_ANSWERED) {
		if (is_stale(receipt)) {
			ps_answer_failure(receipt->job, -ESTALE, NULL,
			                  "The rules changed while the request was waiting.");
			return true;
		}
		receipt->stage = run_stage(receipt);
		if (receipt->awaits)
			return suspend(receipt);
	}
	return true;
}

/* ---- Waiting ---- */

static void end_store_call(struct penstock_receipt *receipt)
{
	if (receipt->call.errand)
		ps_room_stage_end_call(receipt);
}

void ps_resume(struct penstock_receipt *receipt, struct moment now)
{
	struct penstock_job *job = receipt->job;
	if (receipt->stage < STAGE_CHARGE_REPLY)
		receipt->now = moment_of(now.monotonic_ns, now.unix_ns);
	if (receipt->awaits == AWAITS_STORE)
		end_store_call(receipt);
	receipt->awaits = AWAITS_NOTHING;
	if (ps_advance(receipt) && job->done)
		job->done(job);
}

static void on_store_answer(struct penstock_store_call *call)
{
	struct penstock_receipt *receipt = CONTAINER_OF(call, struct penstock_receipt, call);
	ps_resume(receipt, receipt_now(receipt));
}

static enum stage call_store(struct penstock_receipt *receipt, struct penstock_store_call call, enum stage next)
{
	struct penstock_store *store = receipt->caller->store;
	receipt->call = call;
	receipt->call.done = on_store_answer;
	if (store->methods->submit(store, &receipt->call))
		end_store_call(receipt);
	else
		receipt->awaits = AWAITS_STORE;
	return next;
}

NOINLINE enum stage ps_ask_store(struct penstock_receipt *receipt, struct penstock_store_charge *charges, size_t count,
                                 bool rehearse, enum stage next)
{
	for (struct penstock_store_charge *charge = charges; charge < charges + count; charge++)
		charge->unasked = charge->is_estimate = charge->is_new_key = false;
	return call_store(receipt, (struct penstock_store_call){ charges, count, rehearse, .blocks = receipt->blocks },
	                  next);
}

enum stage ps_call_room_store(struct penstock_receipt *receipt, struct penstock_store_errand *errand, enum stage next)
{
	return call_store(receipt, (struct penstock_store_call){ .errand = errand }, next);
}

enum stage ps_await_turn(struct penstock_receipt *receipt, int64_t deadline_ns, enum stage next)
{
	receipt->awaits = AWAITS_TURN;
	ps_wake_at(receipt->slow, deadline_ns);
	return next;
}

/* ---- Letting go ---- */

NOINLINE void ps_release(struct penstock_receipt *receipt, struct moment now)
{
	ps_waits_release(receipt, now);
	ps_permits_release(receipt, now);
	ps_key_quotas_release(receipt, now);
	if (receipt->slow->has_waited)
		ps_wakeup_cancel(receipt->slow);
	receipt->slow->has_waited = false;
}

void ps_abandon(struct penstock_receipt *receipt)
{
	if (receipt->awaits == AWAITS_STORE) {
		receipt->caller->store->methods->cancel(receipt->caller->store, &receipt->call);
		end_store_call(receipt);
	}
	if (receipt->stage == STAGE_CHARGE_REPLY) {
		ps_refund_locals(receipt, receipt_now(receipt));
		receipt->admitted = false;
	}
	ps_undo_admission(receipt);
	receipt->awaits = AWAITS_NOTHING;
	receipt->stage = STAGE_ANSWERED;
	ps_answer_failure(receipt->job, -ECANCELED, NULL, "The request was cancelled.");
}
