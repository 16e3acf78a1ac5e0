/* A check is one charge of a request, on its way to Redis and back. It holds copies of all that it needs, since a late
 * reply may outlive the request and its rule. */
#pragma once

#include "redis/fleet/copies.h"
#include "redis/fleet/schemas.h"
#include "redis/format/operation.h"
#include "util/list.h"

/* A key under one of its rule's limits. */
struct check_target {
	struct subject subject;
	struct key_schema schema;
	struct key local_key;
	struct limit_spec spec;
	uint64_t rule_serial;
	uint32_t limit_index;
	bool has_own_limit; /* `spec` is varied from the limit at that index */
	enum penstock_store_failure on_failure;
	struct copy_terms copy;
};

/* The local keys of one subject under its rule's schemas differ only by the schema's kind. This mixes the kind in or
 * takes it out again, so that the fallback limiter can use one key for all of them. */
static inline struct key with_schema_toggled(struct key key, const struct key_schema *schema)
{
	key.high ^= schema->kind;
	return key;
}

static inline struct key target_fallback_key(const struct check_target *target)
{
	return with_schema_toggled(target->local_key, &target->schema);
}

enum send_state {
	SEND_PENDING,
	SEND_DEFERRED, /* until the request's other checks are answered: see must_wait() in sending.c */
	SEND_IN_FLIGHT,
	SEND_ANSWERED,
	SEND_NOT_RUN,
	SEND_LOST,
};

struct limit_check {
	struct link link; /* in its batch */
	struct store_request *request;
	struct check_target target;
	uint64_t cost, headroom;
	uint64_t rehearsed; /* in a rehearsal, the cost to check; `cost` is then 0, so Redis only returns the key */
	bool shadow, confirm, needs_fresh;
	enum penstock_operation operation;
	bool is_backdated; /* an operation other than a charge, which `mark` dates back */

	/* Its place in a batch. */
	unsigned char key_index;
	bool joined;  /* the next check belongs to the same request */
	bool repeats; /* it shares a step with the previous check of its key */

	/* Its results. */
	enum send_state send_state;
	bool evaluated; /* false if the script had to skip it */
	bool charged, is_new_key;
	struct penstock_decision decision;
	uint64_t uncharged_remaining;
	uint64_t connection_id; /* as from ps_client_connection_id, when it was sent */
	bool unconfirmed; /* it needed a replica's confirmation and has none, so perhaps only that primary has it */
	int64_t refill_ns;
	struct penstock_mark mark;

	bool awaited;  /* its request waits for it */
	bool decided;  /* `decision` stands, so on_store_failure does not apply */
	bool admitted; /* its request went ahead at this cost */
};

static inline struct limit_request request_sent(const struct limit_check *check, int64_t redis_ns)
{
	return (struct limit_request){ check->cost, check->headroom, check->target.spec.limit.rate.max_wait_ns,
		                       (struct moment){ redis_ns, redis_ns } };
}

/* What the caller wants to know. It differs from what is sent only in a rehearsal. */
static inline struct limit_request request_wanted(const struct limit_check *check, int64_t redis_ns)
{
	struct limit_request request = request_sent(check, redis_ns);
	request.cost += check->rehearsed;
	return request;
}
