/* One charge of a request, on its way to Redis and back. It owns all it needs, since a late answer may outlive the
 * request and its rule. */
#pragma once

#include "redis/fleet/schemas.h"
#include "redis/format/operation.h"
#include "util/chain.h"

/* A key under one of its rule's limits. */
struct target {
	struct subject subject;
	struct form form;
	struct key local_key;
	struct terms terms;
	uint64_t rule_serial;
	uint32_t limit_index;
	enum penstock_store_failure on_failure;
};

/* Local keys of one subject differ between a rule's forms only by this, so that the node's part can carry over. */
static inline struct key with_form_toggled(struct key key, const struct form *form)
{
	key.high ^= form->kind;
	return key;
}

static inline struct key target_part_key(const struct target *target)
{
	return with_form_toggled(target->local_key, &target->form);
}

enum fate {
	FATE_UNSENT,
	FATE_HELD, /* until the takes that were sent before it are answered */
	FATE_SENT,
	FATE_ANSWERED,
	FATE_NOT_RUN,
	FATE_LOST,
};

struct take {
	struct chain chain; /* in its batch */
	struct request *request;
	struct target target;
	uint64_t cost, headroom;
	uint64_t rehearsed; /* with a cost of 0: the one to judge. Redis is only asked to show the key */
	bool shadow, confirm;

	/* Its place in a batch. */
	unsigned char key_index;
	bool joined;  /* the next take belongs to the same request */
	bool repeats; /* it shares a step with the last take on its key */

	/* What Redis made of it. */
	enum fate fate;
	bool judged; /* false if the script had to pass it over */
	bool charged, is_new_key;
	struct penstock_decision decision;
	uint64_t uncharged_remaining;
	uint64_t primary; /* as from ps_client_primary, when it was sent */
	bool unconfirmed; /* it needed a replica's word and has none, so perhaps only that primary has the charge */
	int64_t refill_ns;
	struct penstock_mark mark;

	bool awaited;  /* its request waits for it */
	bool decided;  /* `decision` stands, and on_store_failure has no say */
	bool admitted; /* its request went ahead at this cost */
};

static inline struct limit_request take_ask(const struct take *take, int64_t redis_ns)
{
	return (struct limit_request){ take->cost, take->headroom, take->target.terms.limit.rate.max_wait_ns,
		                       (struct moment){ redis_ns, redis_ns } };
}

/* What the request wants to know. It differs from what the script is asked only in a rehearsal. */
static inline struct limit_request take_question(const struct take *take, int64_t redis_ns)
{
	struct limit_request ask = take_ask(take, redis_ns);
	ask.cost += take->rehearsed;
	return ask;
}
