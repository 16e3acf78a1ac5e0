/* A call is one thing that a caller asks of a node: a check, or the end of a receipt. It is the same whichever protocol
 * carried it. Its owner makes the call, fills it in, submits it, reads the reply once it is answered, and releases it,
 * all on one worker's thread. A check goes through these files:
 *
 *   repeat.c    its idempotency key, if it has one, is claimed or leads to an earlier answer
 *   call.c      the engine decides it, and the answer is held back until any wait is over
 *   issuing.c   its charges are sealed in a receipt, if it gets one, and its job is kept while it holds permits
 *
 * The end of a receipt goes through ending.c, and through routing.c if a part of it is another worker's to do. */
#pragma once

#include "net/timer.h"
#include "node/call/completion.h"
#include "node/call/idempotency.h"
#include "rules/decision/inline_request.h"
#include "util/arena.h"

#define CALL_ATTRIBUTES_MAX 256
#define IDEMPOTENCY_KEY_MAX 255

/* How long a call's permits and its idempotency key last, after any wait. */
struct call_ttls {
	int64_t receipt_ns, idempotency_ns;
};

#define CALL_TTLS_DEFAULT ((struct call_ttls){ PENSTOCK_MINUTE, IDEMPOTENCY_TTL_DEFAULT })

/* All but the first have the numbers of the HTTP statuses that mean the same. */
enum call_status {
	REPLY_DECIDED = 0,
	REPLY_ENDED = 204,
	REPLY_INVALID = 400,
	REPLY_NO_RECEIPT = 404,
	REPLY_STILL_DECIDING = 409, /* the first call with this idempotency key has no answer yet */
	REPLY_KEY_REUSED = 422,
	REPLY_IMPOSSIBLE = 501,
	REPLY_FAILED = 503,
};

/* One covering rule's part in a decision. The amounts are PENSTOCK_UNLIMITED if the rule counts nothing,
 * and `remaining` also if it is not known. */
struct rule_detail {
	const struct penstock_rule *rule;
	enum penstock_verdict verdict;
	struct penstock_amount limit, remaining;
};

/* What it points to lasts as long as its call. */
struct call_reply {
	enum call_status status;
	const char *problem; /* a sentence, from REPLY_INVALID up */

	enum penstock_verdict verdict;
	const char *rule; /* or NULL */
	int64_t wait_ns;  /* what the caller still has to wait */
	int64_t retry_after_ns;
	struct penstock_amount remaining;
	const char *receipt;               /* or NULL */
	const struct rule_detail *details; /* if the call wants them */
	size_t detail_count;
	bool is_replayed; /* it is the answer to an earlier call with the same idempotency key */
};

enum receipt_policy {
	RECEIPT_NEVER,
	RECEIPT_IF_NEEDED, /* for a permit, or for a rule that awaits the outcome */
	RECEIPT_ALWAYS,
};

enum call_stage {
	CALL_NEW,
	CALL_CLAIMING, /* its idempotency key */
	CALL_DECIDING,
	CALL_HELD, /* it is decided, and is answered when its wait is over */
	CALL_COMPLETING,
	CALL_ANSWERED,
};

struct call {
	/* The owner sets these. What they point to need last only until the call is submitted. */
	struct link link;
	void (*answered)(struct call *call); /* not called for a call that is answered while it is being submitted */
	/* Optional. Builds the request again, after a reload has changed the rules while the call waited.
	 * Returns: a status of 0, or the status and problem to reject the call with. */
	struct call_reply (*refresh)(struct call *call);
	void *owner;
	int reply_format; /* for the owner's own use */
	bool holds;       /* the answer is held back until its wait is over; else the caller does the waiting */
	bool wants_details;
	enum receipt_policy receipt_policy;
	struct penstock_text idempotency_key;
	struct penstock_job job;            /* set its request. Its answer is valid while job.receipt is set */
	struct inline_request inline_limit; /* if it has a period, it is decided in place of the rules */

	/* The owner may read these. */
	enum call_stage stage;
	struct call_reply reply;
	struct call_worker *worker;
	struct receipt_id issued; /* of its own receipt, which is not one that it repeats. The issuer is 0 for none */
	struct arena arena;       /* for anything that should last as long as the call */

	const struct call_ttls *ttls;
	size_t *users; /* of the generation that the call keeps alive */
	bool is_released, is_submitting;
	bool is_recorded; /* a repeat of it will get its answer, so its charge must stay */
	struct idempotency_claim *claim;
	size_t slot_number; /* while its job is kept: its slot, plus 1 */
	struct ending *ending;
	struct timer timer, expiry;
};

/* `ttls` is not copied, so it must last until the worker is closed. Returns: NULL if memory is short. */
struct call *ps_call_new(struct call_worker *worker, const struct call_ttls *ttls, void (*answered)(struct call *),
                         void *owner);
/* Returns: room for the request's attributes, or NULL if memory is short. */
struct penstock_attribute *ps_call_attributes(struct call *call, size_t count);
/* Copies the request's attributes into the call's arena. Returns: false if memory is short. */
bool ps_call_copy_attributes(struct call *call);

/* Decides the new calls of a list in order, from `first` to its end. */
void ps_calls_submit(struct link *list, struct link *first);
/* Submits a new call that ends a receipt, whichever worker or node issued it. */
void ps_call_end_receipt(struct call *call, const struct completion *completion);
/* Answers the call with a status and no decision. */
void ps_call_reject(struct call *call, enum call_status status, const char *problem);

/* The call's client may have left, so the call must not start to wait. Returns: whether it is waiting already. */
bool ps_call_notice_hangup(struct call *call);
/* Gives back what the call was charged, unless a repeat of it could still get its answer. */
void ps_call_withdraw(struct call *call);
/* Charges a cost for a call that only looked, even beyond the limit. */
void ps_call_overdraw(struct call *call, uint64_t cost);
/* At any stage. The call leaves its list, and is withdrawn if it has not been answered. */
void ps_call_release(struct call *call);

/* These two go from the newest call to the oldest, because only the last place in a queue can be given back. */
void ps_calls_withdraw(struct link *list);
void ps_calls_release(struct link *list);

static inline struct call *call_of(struct link *link)
{
	return CONTAINER_OF(link, struct call, link);
}

static inline bool call_has_inline_limit(const struct call *call)
{
	return call->inline_limit.period_ns;
}

/* For an answered call with an inline limit: how long until what remains of it next rises. */
static inline int64_t call_refill_ns(const struct call *call)
{
	return !call->reply.status && call->job.answer.outcome_count ? call->job.answer.outcomes->refill_ns : 0;
}
