/* A store on one loop. store.c has its methods, request.c what becomes of a request, sending.c the calls to Redis, and
 * fallback.c what happens without Redis. */
#pragma once

#include "redis/store/batch.h"
#include "redis/store/exhausted_cache.h"
#include "redis/store/process.h"

#define BINDING_TERMS 4

struct binding {
	struct node_rule *rule;
	struct {
		size_t limit_number; /* the index plus 1 */
		struct terms terms;
	} recent[BINDING_TERMS];
};

/* What a charge's notes hold. */
struct charge_notes {
	struct digest values;
	uint32_t by_fallback;
	uint32_t weight; /* by which its cost was multiplied in the rule's part, or 0 */
	uint64_t debt_serial;
	int64_t debt_epoch;
};

struct request {
	struct chain chain;               /* in `waiting`, or among the spares */
	struct penstock_store_call *call; /* NULL once it is concluded or cancelled */
	bool is_waiting;
	size_t awaited;    /* takes that it still waits for */
	size_t unresolved; /* takes whose fate is still open, in time or not */
	size_t count, room;
	struct take takes[];
};

struct redis_store {
	struct penstock_store base;
	struct penstock_redis *node;
	struct redis_client *client;
	struct counters counters;
	struct key_secret secret;
	unsigned secret_version;

	struct chain_list waiting;       /* requests with unsent takes */
	struct chain_list outbox;        /* adjustments */
	struct chain_list gathered;      /* batches about to be sent */
	struct batch *open[SHARDS][2];   /* those being filled, by group and by whether a replica must confirm */
	int64_t moving_until_ns[SHARDS]; /* until then the shard's calls have one key each */
	int64_t backlog_after_ns;
	size_t timely_calls;       /* sent, and neither ended nor overdue */
	size_t timely_adjustments; /* in those calls */
	bool held_long_enough;

	struct chain_list spare_requests, spare_batches, spare_adjustments;
	uv_idle_t flusher;
	uv_timer_t holder;
	int open_handles;
	bool closing;
	struct replay_room replay_room;
	struct exhausted exhausted;
};

/* Keys of one group may share a call. */
static inline unsigned store_groups(const struct redis_store *store)
{
	return ps_client_is_single(store->client) ? 1 : SHARDS;
}

/* ---- store.c ---- */

/* Returns: NULL if memory is short. */
struct redis_store *ps_store_new(struct penstock_redis *node, uv_loop_t *loop);
void ps_store_close(struct redis_store *store);

/* Whether it came from penstock_redis_store_on_loop. */
bool ps_store_is_on_loop(const struct penstock_store *store);

/* For such a store. */
static inline struct redis_store *store_of(struct penstock_store *base)
{
	return CONTAINER_OF(base, struct redis_store, base);
}

/* Whatever is waiting goes out on the loop's next turn. */
void ps_store_schedule(struct redis_store *store);

/* Queues a refund, an overdraft or a reset. mark: as for ps_ask_pack. Returns: NULL if memory is short. */
struct adjustment *ps_store_adjust(struct redis_store *store, enum action action, const struct target *target,
                                   uint64_t amount, const struct penstock_mark *mark);

/* ---- sending.c ---- */

bool ps_store_reaches(struct redis_store *store, unsigned shard, bool confirm);

/* Sends the adjustments, this store's and the node's, that can be sent. Returns: whether any await an answer. */
bool ps_store_deliver(struct redis_store *store);

void ps_store_send_waiting(struct redis_store *store);

/* ---- request.c ---- */

/* Returns: NULL if memory is short. */
struct request *ps_request_new(struct redis_store *store, struct penstock_store_call *call);

/* Once the takes are set. Returns: whether the call is complete. */
bool ps_request_begin(struct redis_store *store, struct request *request);

void ps_request_cancel(struct redis_store *store, struct request *request);

/* These may conclude the take's request, and so call its `done`. */
void ps_take_expire(struct redis_store *store, struct take *take);
void ps_take_resolve(struct redis_store *store, struct take *take, enum fate fate, bool confirmed);
void ps_take_retry(struct redis_store *store, struct take *take);

/* ---- fallback.c ---- */

/* Sets the results of the charges whose takes are not decided, and charges the node's parts if all allow.
 * others_allow: the decided takes do. Returns: whether the request is admitted. */
bool ps_fallback_decide(struct redis_store *store, struct request *request, bool others_allow);

/* Returns: how many more keys the rule can take on during this outage, if that is few; else SIZE_MAX. Any thread. */
size_t ps_fallback_room(struct penstock_redis *node, const struct node_rule *rule);

/* Counts what Redis admitted through this node against the node's part. */
void ps_fallback_count(struct redis_store *store, const struct node_rule *rule, const struct target *target,
                       uint64_t cost);

/* Notes what Redis must be charged later. `notes` may be NULL. */
void ps_fallback_owe(struct redis_store *store, const struct target *target, uint64_t cost, struct charge_notes *notes);

void ps_fallback_settle(struct redis_store *store, const struct penstock_store_charge *charge,
                        const struct target *target, uint64_t true_cost);

/* ---- blocking_store.c ---- */

void ps_relay_free(struct penstock_store *store);

static inline struct charge_notes notes_of(const struct penstock_store_charge *charge)
{
	struct charge_notes notes;
	_Static_assert(sizeof notes <= sizeof charge->notes, "a charge has room for its notes");
	memcpy(&notes, charge->notes, sizeof notes);
	return notes;
}

static inline void set_notes(struct penstock_store_charge *charge, struct charge_notes notes)
{
	memcpy(charge->notes, &notes, sizeof notes);
}

static inline const struct node_rule *rule_of(const struct penstock_store_charge *charge)
{
	return ((const struct binding *)charge->binding)->rule;
}

/* The result of a rule that has no figures to give. */
static inline void set_unasked(struct penstock_store_charge *charge)
{
	charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
	charge->unasked = true;
}
