/* What the files of this folder offer each other. Private to src/node/call. */
#pragma once

#include <pthread.h>

#include "node/call/worker.h"
#include "penstock/protection.h"
#include "redis/store/registry.h"
#include "rules/decision/receipt.h"
#include "rules/engine.h"

/* A worker's inbox for requests to release a job that it keeps, and for the replies to those that it has sent. Any
 * thread may add to it. */
struct release_queue {
	pthread_mutex_t lock; /* over the rest */
	struct link messages;
	uv_async_t *wakeup; /* NULL while the worker takes no messages */
};

/* A receipt that is being ended. It goes on even if its caller leaves, or is told that the result is not known. */
struct ending {
	struct link link; /* in its worker's list */
	struct call_worker *worker;
	struct call *call; /* until that is answered or released */
	struct completion completion;
	struct receipt receipt;
	unsigned marks;
	enum call_status status; /* 0 until it is known */
	struct timer timeout;
	struct settlement_call *settlement;

	/* For routing.c. */
	uint64_t nonce;    /* names the Redis key of a forwarded ending's result, on both nodes */
	bool is_forwarded; /* by another node, to this one */
	struct ttl_call *redis_call;
	struct timer poll_timer;
	struct release_message *message;

	char bytes[]; /* the receipt's text, and then its decrypted fields */
};

/* In a fleet the Unix time is Redis's, so that nodes whose clocks differ agree on when a receipt expires. */
static inline struct moment worker_now(const struct call_worker *worker)
{
	struct moment now = clock_now(&worker->shared->clock);
	if (worker->store)
		now.unix_ns = ps_fleet_now_ns(worker->store);
	return now;
}

/* It is the same after a restart from the state file. */
static inline const struct key_secret *worker_secret(const struct call_worker *worker)
{
	return ps_engine_secret(ps_caller_engine(worker->caller));
}

static inline uint64_t worker_node_id(const struct call_worker *worker)
{
	return ps_key_hash(worker_secret(worker), "\xffnode", 5).low;
}

static inline uint32_t worker_index(const struct call_worker *worker)
{
	return (uint32_t)(worker->queue - worker->shared->queues);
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
/* Recycles the call if it is released and its job is not kept. */
void ps_call_recycle_if_done(struct call *call);

#define REPLY_UNAVAILABLE                                                                                              \
	((struct call_reply){ .verdict = PENSTOCK_UNAVAILABLE, .remaining.units = PENSTOCK_UNLIMITED })

bool ps_call_holds_permit(const struct call *call);

/* ---- repeat.c ---- */

/* Claims the call's key. Now or later, the call is then decided, or gets the answer of an earlier one. */
void ps_call_claim_key(struct call *call);
/* Replaces the call's claim by its reply. Returns: false if memory is short. */
bool ps_call_record_reply(struct call *call, int64_t due_ns);

/* ---- idempotency.c ---- */

/* Drops up to `most` of a shard's oldest records, if they have expired or room is short. */
void ps_idempotency_evict(struct call_worker *worker, size_t shard, size_t most);
void ps_idempotency_close(struct call_worker *worker);

/* ---- issuing.c ---- */

/* Gives an admitted call its receipt. Returns: 0, -E2BIG if it would be too long, or -ENOSPC. */
int ps_receipt_issue(struct call *call, int64_t due_ns);
/* For a receipt that no one has seen: its charges stay with the job, which the caller then cancels. */
void ps_receipt_revoke(struct call *call);
/* Ends the receipt's job, if this worker still keeps it. `report` may be NULL. */
void ps_receipt_release(struct call_worker *worker, const struct receipt *receipt,
                        const struct penstock_report *report);
void ps_receipts_close(struct call_worker *worker);

/* ---- ending.c ---- */

/* Does this node's part of an ending that another node has forwarded. */
void ps_ending_start_forwarded(struct call_worker *worker, const struct completion *completion, uint64_t nonce);
/* Answers and frees the ending. `status` counts only if it has none yet. */
void ps_ending_finish(struct ending *ending, enum call_status status);
void ps_endings_close(struct call_worker *worker);

/* ---- refund_news.c ---- */

void ps_refund_news_send(struct call_worker *worker, struct receipt_id id, unsigned marks, int64_t lifetime_ns);
void ps_refund_news_read(struct call_worker *worker);

/* ---- routing.c ---- */

int ps_routing_open(struct call_worker *worker);
/* These two take the ending to the worker that keeps its job, or to the node that issued it, and then finish it. */
void ps_routing_release(struct ending *ending, const struct penstock_report *report);
void ps_routing_forward(struct ending *ending);
/* Tells the node that forwarded the ending its status. */
void ps_routing_send_result(const struct ending *ending);
void ps_routing_abandon(struct ending *ending);
/* Asks Redis for the endings that other nodes have forwarded: once, or often until that time. */
void ps_routing_poll(struct call_worker *worker);
void ps_routing_poll_until(struct call_worker *worker, int64_t until_ns);
void ps_routing_drain(struct call_worker *worker);
void ps_routing_close(struct call_worker *worker);
