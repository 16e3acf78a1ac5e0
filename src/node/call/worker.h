/* What calls need in a process, and on each of its workers. A worker is a thread with an event loop. */
#pragma once

#include "node/call/call.h"
#include "node/call/ended_receipts.h"
#include "node/call/idempotency_table.h"
#include "node/call/restoration.h"
#include "node/call/sealed_receipt.h"

#define CALL_MEMORY_DEFAULT ((size_t)128 << 20)

/* What the workers of a process share. */
struct call_shared {
	struct clock clock;
	struct key_secret secret; /* for nonces */
	size_t memory_bytes;
	bool issues_receipts; /* set it before the first worker opens */
	struct idempotency_table idempotency;
	struct ended_receipts ended;
	struct state_extension state; /* of those two */
	struct call_restoration restoration;
	struct release_queue *queues; /* one for each worker */
	size_t queue_count, worker_count;
};

/* memory_bytes is the most for idempotency keys. Ended receipts and inline limits each get as much again. Start zeroed,
 * and close also after a failure. Returns: 0 or -errno. */
int ps_call_shared_open(struct call_shared *shared, size_t memory_bytes, size_t worker_count);
void ps_call_shared_close(struct call_shared *shared);

/* Prepares the process's first engine for calls, before its state is loaded. It does nothing if `shared` is not open.
 * Returns: 0 or -errno. */
int ps_call_shared_attach(struct call_shared *shared, struct penstock_engine *engine);
/* Returns: what writes the calls' data back after a loss in Redis, or NULL if `shared` is not open. Close `shared` only
 * after Redis. */
struct loss_reporter *ps_call_shared_reporter(struct call_shared *shared);
/* Returns: the calls' part of the state file, or NULL if `shared` is not open. */
struct state_extension *ps_call_shared_state(struct call_shared *shared);

/* How far a worker has read the fleet's refunds: see refund_news.c. */
struct refund_news {
	int64_t span;
	size_t bytes_read;
	bool is_complete; /* the span was over when `call` was sent */
	struct ttl_call *call;
};

struct call_worker {
	struct call_shared *shared;
	struct loop *loop;
	struct timer_queue *timers;
	struct penstock_store *store; /* NULL without Redis */

	struct penstock_caller *caller; /* of the current generation */
	size_t *users;

	struct link spares; /* released calls, for reuse */
	size_t spare_count;
	struct link orphans; /* released calls that are still being decided, because a repeat will want the answer */
	struct link claims;  /* on idempotency keys */
	struct link endings; /* of receipts, in progress */
	uint64_t nonce_count;

	struct receipt_id next_receipt;
	struct receipt_sealer sealer;
	struct buffer charges; /* of the receipt that is being issued */
	struct buffer scratch;
	struct buffer held;       /* for each slot, a pointer to the call whose job is kept there, or NULL */
	struct buffer free_slots; /* uint32_t each */
	size_t held_count;

	struct release_queue *queue;
	uv_async_t wakeup; /* for the queue */
	uv_timer_t sweeper;
	struct refund_news news;
	uv_timer_t poll_timer;
	int64_t polls_until_ns; /* often; after that only the first worker does, at each sweep */
	struct ttl_call *poll;  /* asks Redis for the completions that other nodes have left */
};

/* Set the first four fields, and zero the rest. Returns: 0, or a libuv error with nothing to close. */
int ps_call_worker_open(struct call_worker *worker);
/* New decisions use this caller, which must outlive them: each call that needs it is counted in *users. A worker needs
 * a caller before its first call. */
void ps_call_worker_switch(struct call_worker *worker, struct penstock_caller *caller, size_t *users);
/* Takes no more completions from other workers. It is for a loop that will soon stop, once its calls are released. It
 * may be repeated. */
void ps_call_worker_drain(struct call_worker *worker);
/* Release its calls first. The structure must outlive the loop's next turn. */
void ps_call_worker_close(struct call_worker *worker);
