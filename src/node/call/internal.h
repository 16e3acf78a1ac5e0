/* What the files of this folder offer each other. Private to src/node/call. */
#pragma once

#include <pthread.h>

#include "node/call/worker.h"
#include "redis/store/ttl_store.h"

/* A worker's inbox for completions, and for the results of those that it has sent. Any thread may add to it. */
struct completion_queue {
	uint64_t worker;      /* its id */
	pthread_mutex_t lock; /* over the rest */
	struct link messages;
	uv_async_t *wakeup; /* NULL while the worker takes no messages */
};

static inline struct moment worker_now(const struct call_worker *worker)
{
	return clock_now(&worker->shared->clock);
}

/* ---- worker.c ---- */

/* Returns: a number that no one can predict, and not 0. */
uint64_t ps_call_nonce(struct call_worker *worker);

/* ---- call.c ---- */

/* Makes the call keep the current generation alive, in place of the one that it began under. */
void ps_call_pin_generation(struct call *call);
void ps_call_decide(struct call *call);
void ps_call_answer(struct call *call);
/* Answers a call that has its reply, at once or when its wait is over. */
void ps_call_answer_when_due(struct call *call, int64_t due_ns);
/* Recycles the call if it is released and has no receipt out. */
void ps_call_recycle_if_done(struct call *call);

#define REPLY_UNAVAILABLE                                                                                              \
	((struct call_reply){ .verdict = PENSTOCK_UNAVAILABLE, .remaining.units = PENSTOCK_UNLIMITED })

/* ---- idempotency.c ---- */

/* Claims the call's key. Now or later, the call is then decided, or gets the answer of an earlier one. */
void ps_idempotency_claim(struct call *call);
/* Replaces the call's claim by its reply. If that is no decision, it drops the claim. */
void ps_idempotency_record(struct call *call, int64_t due_ns);

/* ---- receipts.c ---- */

/* Returns: false if there is no room for another receipt. */
bool ps_receipt_issue(struct call *call, int64_t due_ns);
/* Makes the call's receipt invalid, if it has one. It does not end the job. */
void ps_receipt_revoke(struct call *call);
enum call_status ps_receipt_end(struct call_worker *worker, const struct completion *completion);
void ps_receipts_close(struct call_worker *worker);

/* ---- routing.c ---- */

int ps_routing_open(struct call_worker *worker);
/* Polls Redis for completions from other nodes, for as long as this worker has receipts out. */
void ps_routing_start_polling(struct call_worker *worker);
/* The result of the call's completion is no longer wanted. */
void ps_routing_abandon(struct call *call);
void ps_routing_close(struct call_worker *worker);
