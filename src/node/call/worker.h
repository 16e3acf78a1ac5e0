/* What stands behind the three doors on one worker. A call passes through, in order:
 *   idempotency.c    its idempotency key is claimed, or leads to an earlier answer
 *   call.c       the rules decide it, or inline_limit.c does; a wait is held until it is over
 *   receipts.c   its job is kept, until an ending arrives by completion_routing.c or the receipt expires */
#pragma once

#include "core/algorithm/bucket.h"
#include "node/call/call.h"
#include "node/call/idempotency_record.h"
#include "node/call/ttl_map.h"
#include "rules/persist/state_file.h"
#include "util/clock.h"

#define OWN_LIMITS_KEPT 256

struct completion_queue {
	uint64_t worker;
	pthread_mutex_t lock;
	struct link messages;
	uv_async_t *wakeup; /* NULL while it takes no mail */
};

/* What the desks of a process share. */
struct call_shared {
	struct clock clock;
	struct key_secret secret;
	struct ttl_map answers, own_limits;
	struct key_secret key_secret; /* of the shelves: the engine's, since they are saved with it */
	struct state_extension guest;
	struct completion_queue *queues;
	size_t queue_count, worker_count;
};

/* Start zeroed, and close also after a failure. Returns: 0 or -errno. */
int ps_call_shared_open(struct call_shared *shared, const struct service_settings *settings, size_t worker_count);
void ps_call_shared_close(struct call_shared *shared);

/* What a desk works with under one set of rules. */
struct service_context {
	const struct service_settings *settings;
	struct penstock_caller *caller;
	size_t *users;                 /* it lasts for as long as anything is counted here */
	const struct cors *cors;       /* or NULL */
	struct jwt_verifier *verifier; /* or NULL */
};

struct call_worker {
	struct call_shared *shared;
	struct loop *loop;
	struct timer_queue *timers;
	struct penstock_store *store;          /* NULL without Redis */
	const struct service_context *context; /* the present one */

	struct link spares;
	size_t spare_count;
	struct link orphans; /* released, but still to be decided for the sake of a repeat */
	uint64_t nonces;

	struct buffer receipts, free_slots; /* of calls, and of indexes into those */
	size_t receipt_count;
	struct completion_queue *queue;
	uv_async_t wakeup;
	uv_timer_t poll_timer;
	struct ttl_call *poll;

	struct known_limit *known_limits[OWN_LIMITS_KEPT];
};

/* Set the first four fields. Returns: 0, or a libuv error with nothing to close. */
int ps_call_worker_open(struct call_worker *worker);
/* Release the listeners' calls first. The structure must outlive the loop's next turn. */
void ps_call_worker_close(struct call_worker *worker);

/* Returns: a number that no one can foresee, and not 0. */
uint64_t ps_call_nonce(struct call_worker *worker);

static inline const struct service_endpoint *endpoint_of(const struct call *call)
{
	return &call->worker->context->settings->endpoints[call->endpoint];
}

/* ---- call.c ---- */

/* From here on the call keeps the present rules alive, in place of those that it began under. */
void ps_call_pin_generation(struct call *call);
void ps_call_decide(struct call *call);
void ps_call_answer(struct call *call);
/* Answers a call whose reply has been decided, at once or when its wait is over. */
void ps_call_answer_when_due(struct call *call, int64_t due_ns);
void ps_call_recycle_if_done(struct call *call);

/* ---- idempotency.c ---- */

/* It is then decided, or answered as an earlier call was, now or later. */
void ps_idempotency_claim(struct call *call);
void ps_idempotency_record(struct call *call, int64_t due_ns);

/* ---- receipts.c ---- */

/* Returns: false if there is no room. */
bool ps_receipt_issue(struct call *call, int64_t due_ns);
/* Its job is then the caller's to end. */
void ps_receipt_revoke(struct call *call);
enum call_status ps_receipt_end(struct call_worker *worker, const struct completion *completion);
void ps_receipts_close(struct call_worker *worker);

/* ---- completion_routing.c ---- */

int ps_routing_open(struct call_worker *worker);
/* Collects the endings that other nodes post, for as long as this desk has receipts out. */
void ps_routing_start_polling(struct call_worker *worker);
void ps_routing_abandon(struct call *call);
/* For a loop that will soon stop running, once the listeners have released their calls. May be repeated. */
void ps_call_worker_drain(struct call_worker *worker);
void ps_routing_close(struct call_worker *worker);

/* ---- inline_limit.c ---- */

/* Returns: whether the reply is set. Else inline_limit.c goes on with ps_call_answer(). */
bool own_limit_decide(struct call *call);
void own_limit_settle(struct call *call, uint64_t true_cost);
void own_limit_finish(struct call *call);
void own_limits_close(struct call_worker *worker);

/* ---- persist.c ---- */

/* A record on the shelf of own limits. */
struct kept_state {
	int64_t expires_ns;
	uint64_t count, capacity; /* only a bucket has a capacity */
	int64_t period_ns;
	struct bucket state; /* or a fixed window, which is no larger */
};

/* Note a record that has changed in the journal, while its spot is locked. */
void ps_call_journal(const struct call_worker *worker, const struct ttl_map *shelf, const struct ttl_map_slot *slot);

/* The shelves' part in the state file. Returns: NULL if the office is not open. */
struct state_extension *ps_call_shared_state(struct call_shared *shared);
