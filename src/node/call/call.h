/* One question from a caller, whichever door it came through. A listener fills in a call, submits it, writes its reply
 * once it is answered, and releases it. All of that happens on one worker's thread. */
#pragma once

#include "net/timer.h"
#include "penstock/result.h"
#include "penstock/store.h"
#include "redis/store/ttl_store.h"
#include "server/service/common/settings.h"
#include "util/arena.h"

#define CALL_ATTRIBUTES_MAX 256
#define IDEMPOTENCY_KEY_MAX 255
#define RECEIPT_TEXT_SIZE (2 * sizeof(struct call_receipt) + 1)

/* Names an admitted call that can still be ended. The nonce of a real one is never 0. */
struct call_receipt {
	uint64_t worker, nonce;
	uint32_t slot, expires_unix_s;
};

/* Each but the first is the HTTP status that means the same. */
enum call_status {
	REPLY_DECIDED = 0,
	REPLY_FORWARDED = 202, /* an ending, to the node that holds its receipt */
	REPLY_ENDED = 204,
	REPLY_INVALID = 400,
	REPLY_NO_RECEIPT = 404,
	REPLY_STILL_DECIDING = 409, /* the first call with this idempotency key */
	REPLY_KEY_REUSED = 422,
	REPLY_IMPOSSIBLE = 501,
	REPLY_FAILED = 503,
};

struct call_reply {
	enum call_status status;
	const char *problem; /* a sentence, from REPLY_INVALID up */

	enum penstock_verdict verdict;
	const char *rule; /* or NULL */
	int64_t wait_ns;  /* what the caller still has to wait */
	int64_t retry_after_ns;
	struct penstock_amount remaining;
	struct call_receipt receipt;
	bool is_replayed;
};

/* What becomes of a receipt. It passes between threads and nodes as it is. */
struct completion {
	uint8_t version, result, decimals;
	bool is_free; /* the true cost is 0 */
	uint32_t http_status;
	uint64_t cost_units; /* 0: as charged */
	int64_t duration_ns;
	struct call_receipt receipt;
	char amounts[256]; /* the true values of attributes: name, NUL, value, NUL... */
};

/* A limit that the caller brings, in place of the rules. */
struct own_limit {
	struct penstock_limit limit; /* algorithm 0: there is none */
	struct penstock_text key;
	uint64_t refund; /* given back before the decision */
	int64_t refill_ns;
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
	CALL_HELD,
	CALL_COMPLETING,
	CALL_ANSWERED,
};

struct call {
	/* The listener's to set. What they point to need last only until the call is submitted. */
	struct link link;
	void (*answered)(struct call *call); /* only if it is not answered by the time it has been submitted */
	/* Optional: make its request anew, for rules that a reload has changed while it waited. The status of the
	 * result is 0 unless the call is to be rejected. */
	struct call_reply (*refresh)(struct call *call);
	void *owner;
	int reply_format; /* of the reply */
	bool holds;
	enum receipt_policy receipt_policy;
	struct penstock_text idempotency_key;
	struct penstock_job job; /* its request; its answer lasts while job.receipt is set */
	struct own_limit own;

	enum call_stage stage;
	struct call_reply reply;

	struct call_worker *worker;
	enum endpoint_kind endpoint;
	size_t *users; /* of the tenure that it is counted in */
	bool is_released, is_submitting, is_recorded;
	struct call_receipt issued; /* its nonce is 0 unless it is out */
	struct ttl_call *note;
	struct completion_message *message;
	struct own_charge *own_charge;
	struct idempotency_claim *claim;
	struct timer timer, expiry;
	struct arena arena; /* for anything that should last as long as the call */
};

/* Returns: NULL if memory is short. */
struct call *ps_call_new(struct call_worker *worker, enum endpoint_kind endpoint, void (*answered)(struct call *),
                         void *owner);
/* Returns: room for the request's attributes, or NULL if memory is short. */
struct penstock_attribute *ps_call_attributes(struct call *call, size_t count);
/* Moves the request's attributes into its own arena. Returns: false if memory is short. */
bool ps_call_copy_attributes(struct call *call);

/* Decides the new calls of a list in order, from `first` to its end. */
void ps_calls_submit(struct link *list, struct link *first);
/* In place of a decision. */
void ps_call_end_receipt(struct call *call, struct completion *completion);
void ps_call_reject(struct call *call, enum call_status status, const char *problem);

/* Its client may have left, so it is not to start waiting. Returns: whether it is waiting already. */
bool ps_call_notice_hangup(struct call *call);
/* Gives back what the call was charged, unless a repeat of it could still get its answer. */
void ps_call_withdraw(struct call *call);
/* Records the cost of a call that only looked, even beyond the limit. */
void ps_call_overdraw(struct call *call, uint64_t cost);
/* At any stage. It leaves its list, and is withdrawn if it has not been answered. */
void ps_call_release(struct call *call);
/* Newest first, because only the last place in a queue can be given back. */
void ps_calls_release(struct link *list);

static inline struct call *call_of(struct link *link)
{
	return CONTAINER_OF(link, struct call, link);
}

/* As few decimals as it needs. */
void append_seconds(struct buffer *out, int64_t duration_ns);
void append_amount(struct buffer *out, struct penstock_amount amount);

char *ps_receipt_format(const struct call_receipt *receipt, char text[RECEIPT_TEXT_SIZE]);

/* Each returns NULL, or a phrase that says what is wrong with the text. Start with a zeroed ending. */
const char *ps_completion_set_receipt(struct completion *completion, struct penstock_text text);
const char *ps_completion_set_cost(struct completion *completion, struct penstock_text text);
const char *ps_completion_add_amount(struct completion *completion, struct penstock_text name,
                                     struct penstock_text value);
/* success, failure, or an HTTP status. */
const char *ps_completion_set_outcome(struct completion *completion, struct penstock_text text);
