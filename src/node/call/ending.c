/* Ends a receipt, on whichever worker it is brought to. That has up to three parts, and each is made only once:
 *
 *   1. the charges in Redis, by this worker (redis/store/settlement.h)
 *   2. the local charges, by any worker of the node that issued the receipt (ended_receipts.h)
 *   3. the permits and breakers' passes, by the worker that keeps the job (issuing.c)
 *
 * The first part that a receipt has decides the answer. An ending that is sent again goes through all of them, and so
 * completes any that an earlier attempt did not reach. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "node/call/internal.h"
#include "rules/config/rule.h"

#define TIMEOUT_NS PENSTOCK_SECOND
#define PROBLEM_SIZE 256

static void free_ending(struct ending *ending)
{
	ps_timer_cancel(ending->worker->timers, &ending->timeout);
	ps_settlement_abandon(ending->settlement);
	ps_routing_abandon(ending);
	free(ending);
}

static const char *problem_for(enum call_status status)
{
	switch (status) {
	case REPLY_ENDED:
		return NULL;
	case REPLY_NO_RECEIPT:
		return "This is not a live receipt: it has been ended, has expired, or was never issued.";
	case REPLY_INVALID:
		return "A rule cannot take that cost: it is too large or has too many decimals.";
	default:
		return "Redis or another node did not answer, or memory is short, so the receipt may not have been "
		       "ended. "
		       "It is safe to send this call again.";
	}
}

/* Does nothing if the call has gone. `problem` may be NULL for the status's usual one. */
static void answer(struct ending *ending, enum call_status status, const char *problem)
{
	struct call *call = ending->call;
	if (!call)
		return;
	call->ending = NULL;
	ending->call = NULL;
	ps_call_reject(call, status, problem ? problem : problem_for(status));
}

/* The receipt has ended, but the caller must not take it that all of its charges were corrected. */
static void answer_for_changed_rule(struct ending *ending)
{
	const struct completion *completion = &ending->completion;
	const struct penstock_rule *rule = ps_receipt_changed_rule(ending->worker->caller, ending->receipt.charges);
	const bool has_outcome = completion->result || completion->http_status;
	if (!rule || (!completion_has_cost(completion) && !(has_outcome && rule_of(rule)->guard)))
		return;
	char *problem = ps_arena_take(&ending->call->arena, PROBLEM_SIZE);
	if (problem)
		snprintf(problem, PROBLEM_SIZE,
		         "The receipt has ended, but its charge under the rule %s stays, since that rule's algorithm, "
		         "decimals or scope has changed.",
		         rule->name);
	answer(ending, REPLY_NO_RECEIPT, problem);
}

void ps_ending_finish(struct ending *ending, enum call_status status)
{
	link_remove(&ending->link); /* the answer may be the last thing that the worker was waiting for to close */
	ending->status = ending->status ? ending->status : status;
	if (ending->is_forwarded)
		ps_routing_send_result(ending);
	if (ending->call && ending->status == REPLY_ENDED)
		answer_for_changed_rule(ending);
	answer(ending, ending->status, NULL);
	free_ending(ending);
}

/* A late reply from Redis is still needed, for the parts that follow. */
static void on_timeout(struct timer *timer)
{
	struct ending *ending = CONTAINER_OF(timer, struct ending, timeout);
	if (ending->settlement)
		answer(ending, REPLY_FAILED, NULL);
	else
		ps_ending_finish(ending, REPLY_FAILED);
}

static void start_timeout(void *context)
{
	struct ending *ending = context;
	ending->timeout.expired = on_timeout;
	ps_timer_set(ending->worker->timers, &ending->timeout, worker_now(ending->worker).monotonic_ns + TIMEOUT_NS);
}

/* Returns: `report`, or NULL if the completion has no outcome. */
static const struct penstock_report *report_of(const struct completion *completion, struct penstock_report *report)
{
	*report = (struct penstock_report){ completion->result, completion->http_status,
		                            .duration_ns = completion->duration_ns };
	return report->result || report->status ? report : NULL;
}

/* Returns: as ps_receipt_settle. */
static int settle(const struct ending *ending, unsigned scope, bool *refunds)
{
	const struct completion *completion = &ending->completion;
	struct penstock_attribute amounts[COMPLETION_AMOUNTS_MAX];
	const struct penstock_request truth = { .attributes = amounts,
		                                .attribute_count = ps_completion_amounts(completion, amounts),
		                                .cost = completion->cost,
		                                .look_only = completion->is_free };
	return ps_receipt_settle(ending->worker->caller, ending->receipt.charges, scope,
	                         report_of(completion, &(struct penstock_report){ 0 }), &truth, refunds);
}

/* The marks must last while the receipt can be brought, or its idempotency key repeated. */
static int64_t marks_lifetime(const struct ending *ending)
{
	const int64_t until_ms = ending->receipt.expires_unix_ms + ending->receipt.key_outlives_ms;
	return later(until_ms * PENSTOCK_MILLISECOND - worker_now(ending->worker).unix_ns, 0) + PENSTOCK_MINUTE;
}

/* Returns: as ps_ended_receipts_mark. */
static int mark_in_table(const struct ending *ending, const struct mark_block *block)
{
	return ps_ended_receipts_mark(&ending->worker->shared->ended, ending->receipt.id, block, marks_lifetime(ending),
	                              ending->worker->caller);
}

/* ---- On the node that issued the receipt ---- */

/* The marks come first, so that no crash can leave a refund that could be made again. */
static enum call_status settle_locally(const struct ending *ending)
{
	const struct mark_block block = local_block_of(ending->receipt.id, ending->marks | ENDING_DONE);
	const int found = mark_in_table(ending, &block);
	if (found)
		return found < 0 ? REPLY_FAILED : REPLY_NO_RECEIPT;
	if (!settle(ending, RECEIPT_LOCAL, &(bool){ false }))
		return REPLY_ENDED;
	const struct mark_block all = local_block_of(ending->receipt.id, ENDING_BEGUN | ENDING_REFUNDS | ENDING_DONE);
	ps_ended_receipts_unmark(&ending->worker->shared->ended, &all);
	return REPLY_FAILED;
}

/* Permits are released even if Redis failed, since the work is over either way. */
static void visit_issuer(struct ending *ending)
{
	const unsigned flags = ending->receipt.flags;
	const bool settles = !ending->status || (ending->status != REPLY_FAILED && (flags & RECEIPT_LOCAL));
	if (ending->receipt.node != worker_node_id(ending->worker)) {
		start_timeout(ending);
		if (ending->status != REPLY_FAILED && (flags & (RECEIPT_LOCAL | RECEIPT_HAS_PERMITS)))
			ps_routing_forward(ending);
		else
			ps_ending_finish(ending, REPLY_NO_RECEIPT);
		return;
	}
	const enum call_status status = settles ? settle_locally(ending) : ending->status;
	ending->status = ending->status ? ending->status : status;
	if (flags & RECEIPT_HAS_PERMITS)
		ps_routing_release(ending, report_of(&ending->completion, &(struct penstock_report){ 0 }));
	else
		ps_ending_finish(ending, status);
}

/* ---- In Redis ---- */

static bool collect_changes(void *context)
{
	return !settle(context, RECEIPT_SHARED, &(bool){ false });
}

static void keep_marks(void *context, const struct mark_block *block)
{
	mark_in_table(context, block);
}

static int keep_doubt(void *context, const struct mark_block *block)
{
	return (int)later(mark_in_table(context, block), -1);
}

static void drop_doubt(void *context, const struct mark_block *block)
{
	ps_ended_receipts_unmark(&((struct ending *)context)->worker->shared->ended, block);
}

static bool may_give_back(const struct ending *ending)
{
	return (ending->marks & ENDING_REFUNDS) || completion_has_cost(&ending->completion);
}

static void on_settled(void *context, int found)
{
	struct ending *ending = context;
	ending->settlement = NULL;
	ending->status = found < 0                                     ? REPLY_FAILED
	                 : marks_allow((unsigned)found, ending->marks) ? REPLY_ENDED
	                                                               : REPLY_NO_RECEIPT;
	if (ending->status == REPLY_ENDED)
		settle(ending, RECEIPT_APPLIED, &(bool){ false });
	if (ending->status == REPLY_ENDED && may_give_back(ending))
		ps_refund_news_send(ending->worker, ending->receipt.id, ending->marks | ENDING_DONE,
		                    marks_lifetime(ending));
	ps_timer_cancel(ending->worker->timers, &ending->timeout);
	if (found > 0 && (((unsigned)found ^ ending->marks) & ENDING_REFUNDS))
		ps_ending_finish(ending, REPLY_NO_RECEIPT); /* the other parts are for the ending that came first */
	else
		visit_issuer(ending);
}

/* Marks that this node has no room to keep could not be put back after a loss, so it does not set them. */
static void settle_in_redis(struct ending *ending)
{
	const struct settlement_command command = { .id = ending->receipt.id,
		                                    .marks = ending->marks,
		                                    .lifetime_ns = marks_lifetime(ending),
		                                    .collect = collect_changes,
		                                    .marked = keep_marks,
		                                    .doubt = may_give_back(ending) ? keep_doubt : NULL,
		                                    .resolve = drop_doubt,
		                                    .overdue = start_timeout,
		                                    .done = on_settled,
		                                    .context = ending };
	const struct mark_block room = ps_mark_block_of(ending->receipt.id, 0);
	if (mark_in_table(ending, &room) < 0 ||
	    !(ending->settlement = ps_settlement_send(ending->worker->store, &command)))
		on_settled(ending, -1);
}

/* ---- Starting ---- */

/* Opens the receipt, and checks the completion against it. Returns: 0, or the status to answer with. */
static enum call_status prepare(struct ending *ending)
{
	char bytes[RECEIPT_BYTES_MAX];
	const struct penstock_text text = ending->completion.receipt;
	int error = ps_receipt_open(&ending->worker->sealer, ps_receipt_parse(text, bytes), ending->bytes + text.length,
	                            &ending->receipt);
	if (!error && ending->receipt.expires_unix_ms <= worker_now(ending->worker).unix_ns / PENSTOCK_MILLISECOND)
		return REPLY_NO_RECEIPT;
	bool refunds = false;
	if (!error)
		error = settle(ending, RECEIPT_INSPECT, &refunds);
	ending->marks = ENDING_BEGUN | (refunds || ending->completion.is_free ? ENDING_REFUNDS : 0);
	return !error ? 0 : error == -EBADMSG ? REPLY_NO_RECEIPT : error == -EINVAL ? REPLY_INVALID : REPLY_FAILED;
}

/* A repeat may come to any node, so the marks of a receipt with an idempotency key must be in Redis. */
static void run(struct ending *ending)
{
	const enum call_status status = prepare(ending);
	const unsigned flags = ending->receipt.flags;
	const bool needs_redis =
	        (flags & (RECEIPT_SHARED | RECEIPT_HAS_KEY)) || !(flags & (RECEIPT_LOCAL | RECEIPT_HAS_PERMITS));
	if (status) {
		ps_ending_finish(ending, status);
		return;
	}
	if (ending->worker->store && needs_redis && !ending->is_forwarded)
		settle_in_redis(ending);
	else
		visit_issuer(ending);
}

/* Returns: NULL if memory is short. */
static struct ending *new_ending(struct call_worker *worker, const struct completion *completion)
{
	const struct penstock_text text =
	        completion->receipt.length < RECEIPT_TEXT_SIZE ? completion->receipt : TEXT("");
	struct ending *ending = malloc(sizeof(*ending) + 2 * text.length);
	if (!ending)
		return NULL;
	*ending = (struct ending){ .worker = worker, .completion = *completion };
	ending->completion.receipt = text_between(ending->bytes, put_text(ending->bytes, text));
	list_append(&worker->endings, &ending->link);
	return ending;
}

void ps_call_end_receipt(struct call *call, const struct completion *completion)
{
	assert(call->stage == CALL_NEW);
	call->stage = CALL_COMPLETING;
	if ((call->ending = new_ending(call->worker, completion))) {
		call->ending->call = call;
		run(call->ending);
	} else {
		ps_call_reject(call, REPLY_FAILED, "Memory ran out.");
	}
	call->is_submitting = false;
}

void ps_ending_start_forwarded(struct call_worker *worker, const struct completion *completion, uint64_t nonce)
{
	struct ending *ending = new_ending(worker, completion);
	if (!ending)
		return;
	ending->is_forwarded = true;
	ending->nonce = nonce;
	run(ending);
}

void ps_endings_close(struct call_worker *worker)
{
	for (struct ending *ending; (ending = LIST_POP(struct ending, &worker->endings, link));)
		ps_ending_finish(ending, REPLY_FAILED);
}
