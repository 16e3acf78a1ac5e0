/* Idempotency keys. The first request with a key stores a claim, and later replaces that by a record of its answer, or
 * drops it. A repeat that finds the claim waits for either. Claims and records are in Redis if there is one, and else
 * in the node's table. Everything here runs on one worker's thread. */
#pragma once

#include "redis/store/settlement.h"

#define IDEMPOTENCY_TTL_DEFAULT PENSTOCK_DAY

struct call_worker;

/* The worker renews a claim for as long as it is held. If the node dies, the claim lapses within ten seconds. */
struct idempotency_claim;

enum idempotency_result {
	IDEMPOTENCY_FIRST,    /* the key is new, or its request was refunded */
	IDEMPOTENCY_REPEAT,   /* the first request's answer comes with this */
	IDEMPOTENCY_MISMATCH, /* the key was used for a request with another hash */
	IDEMPOTENCY_BUSY,     /* the first request still holds its claim after five seconds */
	IDEMPOTENCY_UNAVAILABLE,
};

struct idempotency_request {
	struct penstock_text key;
	uint64_t request_hash;
	bool only_looks; /* nothing is claimed, and another's claim is IDEMPOTENCY_BUSY at once */
	/* `answer` lasts only for this call. */
	void (*done)(void *context, enum idempotency_result result, struct penstock_text answer);
	void *context;
};

/* `done` is called once, perhaps before this returns. *owner must stay in place until then. By that time it is NULL,
 * unless the key is now claimed, and the claim must be ended with one of the next two functions. */
void ps_idempotency_claim(struct call_worker *worker, const struct idempotency_request *request,
                          struct idempotency_claim **owner);

struct idempotency_answer {
	struct penstock_text bytes; /* for repeats; may be empty */
	int64_t ttl_ns;
	struct receipt_id receipt; /* optional: once this is refunded, the key is new again */
	/* Set it if the request charged a hard cap. Such a charge is put back if Redis loses it, and so is the record.
	 */
	bool outlasts_loss;
};

/* The request's charge stands, so repeats get this answer. It sets *owner to NULL.
 * Returns: false if memory is short, and the claim has been dropped instead. */
bool ps_idempotency_record(struct idempotency_claim **owner, const struct idempotency_answer *answer);

/* Records an empty answer, with a request hash of 0, under a key that is not claimed. */
void ps_idempotency_put(struct call_worker *worker, struct penstock_text key, int64_t ttl_ns);

/* The key is new again. It may be called before `done`, which then does not follow. It sets *owner to NULL, and does
 * nothing if that is so already. */
void ps_idempotency_drop(struct idempotency_claim **owner);
