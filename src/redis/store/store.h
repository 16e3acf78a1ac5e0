/* The penstock_store that keeps limits in Redis, on one event loop. store.c has its methods, request.c follows a
 * request to its answer, sending.c makes the calls to Redis, and fallback.c decides when Redis cannot. */
#pragma once

#include "redis/store/batch.h"
#include "redis/store/exhausted_cache.h"
#include "redis/store/process.h"

#define BINDING_SPECS 4

struct rule_binding {
	struct bound_rule *rule;
	struct {
		size_t limit_number; /* the index plus 1 */
		struct limit_spec spec;
	} recent[BINDING_SPECS];
};

/* What this store keeps in a charge's `notes`, to settle it later. */
struct charge_context {
	struct digest values;
	uint32_t by_fallback;
	uint32_t weight; /* by which its cost was multiplied in the fallback limiter, or 0 */
	uint64_t debt_serial;
	int64_t expiry_group;
};

struct store_request {
	struct link link;                 /* in `waiting`, or among the spares */
	struct penstock_store_call *call; /* NULL once it is answered or cancelled */

	size_t awaited;    /* checks that its answer still waits for */
	size_t unresolved; /* checks whose outcome is still unknown, even if they are overdue */
	size_t count, capacity;
	struct limit_check checks[];
};

struct redis_store {
	struct penstock_store base;
	struct penstock_redis *redis;
	struct redis_client *client;
	struct store_counters counters;
	struct key_secret secret;
	unsigned secret_version;

	struct link waiting;             /* requests with unsent checks */
	struct link outbox;              /* adjustments about to be sent */
	struct link gathered;            /* batches about to be sent */
	struct batch *open[SHARDS][2];   /* those being filled, by group and by whether a replica must confirm */
	int64_t moving_until_ns[SHARDS]; /* while its slot moves, a shard's calls have one key each */
	int64_t backlog_after_ns;
	size_t calls_in_flight;       /* sent, and neither ended nor overdue */
	size_t adjustments_in_flight; /* in those calls */
	bool held_long_enough;

	struct link spare_requests, spare_batches, spare_adjustments;
	size_t waiting_count, spare_request_count, spare_adjustment_count;
	uv_idle_t flusher;
	uv_timer_t hold_timer;
	int open_handles;
	bool closing;
	struct replay_space replay_space;
	struct buffer scratch;
	struct exhausted_cache exhausted;
};

/* The store for a thread with no loop: see blocking_store.c. */
struct blocking_store {
	struct penstock_store base;
	struct penstock_store_methods methods;
	struct penstock_redis *redis;
	struct link complete;
	struct link spares;
	int ready; /* an eventfd, readable while any calls are complete, unless this thread has completed them itself */
	bool is_ready, runs_loop;
};

static inline struct charge_context context_of(const struct penstock_store_charge *charge)
{
	struct charge_context context;
	_Static_assert(sizeof context <= sizeof charge->notes, "a charge has room for its notes");
	memcpy(&context, charge->notes, sizeof context);
	return context;
}

static inline void set_context(struct penstock_store_charge *charge, struct charge_context context)
{
	memcpy(charge->notes, &context, sizeof context);
}

static inline const struct bound_rule *bound_rule_of(const struct penstock_store_charge *charge)
{
	return ((const struct rule_binding *)charge->binding)->rule;
}

/* The result of a rule that has no figures to give. */
static inline void set_unasked(struct penstock_store_charge *charge)
{
	charge->decision = (struct penstock_decision){ .verdict = PENSTOCK_ALLOW, .remaining = PENSTOCK_UNLIMITED };
	charge->unasked = true;
}

/* ---- store.c ---- */

/* Whether it came from penstock_redis_store_on_loop. */
bool ps_store_is_on_loop(const struct penstock_store *store);

/* For a store that did. */
static inline struct redis_store *store_of(struct penstock_store *base)
{
	return CONTAINER_OF(base, struct redis_store, base);
}

/* For one that did not. */
static inline struct blocking_store *blocking_store_of(const struct penstock_store *base)
{
	return CONTAINER_OF(base, struct blocking_store, base);
}

/* Whatever is waiting goes out on the loop's next turn. */
void ps_store_schedule(struct redis_store *store);

/* Queues a refund, an overdraft or a reset. mark: as for ps_op_pack. Returns: NULL if memory is short. */
struct adjustment *ps_store_adjust(struct redis_store *store, enum opcode opcode, const struct check_target *target,
                                   uint64_t amount, const struct penstock_mark *mark);

/* ---- sending.c ---- */

bool ps_store_reaches(struct redis_store *store, unsigned shard, bool confirm);

/* Whether the key is a hard cap's, and must be left alone until it has been restored. */
static inline bool awaits_recovery(struct redis_store *store, const struct subject *subject, struct copy_terms copy)
{
	return copy.bytes && !fence_is_open(&store->redis->fleet, subject_shard(subject));
}

/* Sends what it can of this store's adjustments and of the backlog. Returns: whether any await a reply. */
bool ps_store_deliver(struct redis_store *store);

/* Makes the adjustment a step of the batch, and one of its items. */
void ps_store_add_adjustment(struct batch *batch, struct adjustment *adjustment);

void ps_store_send_waiting(struct redis_store *store);

/* ---- request.c ---- */

/* Returns: NULL if memory is short. */
struct store_request *ps_request_new(struct redis_store *store, struct penstock_store_call *call);

/* Call it once the checks are set. Returns: whether the call is already complete. */
bool ps_request_begin(struct redis_store *store, struct store_request *request);

void ps_request_cancel(struct redis_store *store, struct store_request *request);

/* A check is overdue, has its outcome, or must be sent again. These may answer its request, and so call its `done`. */
void ps_check_expire(struct redis_store *store, struct limit_check *check);
void ps_check_resolve(struct redis_store *store, struct limit_check *check, enum send_state send_state, bool confirmed);
void ps_check_retry(struct redis_store *store, struct limit_check *check);

/* ---- fallback.c ---- */

/* Sets the results of the charges that Redis has not decided, and charges the fallback limiters if all allow.
 * `others_allow` says whether the decided ones do. Returns: whether the request is admitted. */
bool ps_fallback_decide(struct redis_store *store, struct store_request *request, bool others_allow);

/* Returns: how many more keys the rule can take on during this outage, if that is few; else SIZE_MAX. Any thread. */
size_t ps_fallback_keys_left(struct penstock_redis *redis, const struct bound_rule *rule);

/* Counts a cost that Redis admitted against this node's share, so that an outage does not start with a fresh one. */
void ps_fallback_count(struct redis_store *store, const struct bound_rule *rule, const struct check_target *target,
                       uint64_t cost);

/* Records a cost that Redis must be charged later. `context` may be NULL. */
void ps_fallback_add_debt(struct redis_store *store, const struct check_target *target, uint64_t cost,
                          struct charge_context *context);

void ps_fallback_settle(struct redis_store *store, const struct penstock_store_charge *charge,
                        const struct check_target *target, uint64_t true_cost);

/* ---- keeping.c ---- */

/* These keep copies of the hard caps that a call with a fence has written. The reply is that of lua/fenced.lua, and a
 * batch of checks must just have been replayed. They return false if the writes might not outlast a loss of data, as
 * when there has been one since. Then nobody may be told that they are done. */
bool ps_store_keep_checked(struct redis_store *store, struct batch *batch, const redisReply *reply);
bool ps_store_keep_adjusted(struct batch *batch, const redisReply *reply);

/* ---- room_call.c: the submit and cancel methods, for a call that carries a waiting room's message ---- */

bool ps_room_call_submit(struct redis_store *store, struct penstock_store_call *call);
void ps_room_call_cancel(struct penstock_store_call *call);

/* ---- loop_thread.c ---- */

/* Returns: 0 or -errno. */
int ps_loop_thread_start(struct penstock_redis *redis);
void ps_loop_thread_stop(struct penstock_redis *redis);

/* Pauses the background thread, and runs its loop until one of the store's calls is complete. It needs loop_lock, and
 * lets go of that while it sleeps. The thread must not be paused already. */
void ps_loop_thread_run_until_complete(struct blocking_store *store);

/* ---- blocking_store.c ---- */

void ps_blocking_store_free(struct penstock_store *base);
