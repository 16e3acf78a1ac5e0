/* Limits shared through Redis or Valkey. Call penstock_redis_open once per process, and give each thread's caller a
 * store. penstock_decide then blocks for at most the `timeout` in the rule file's `redis` section, and penstock_submit
 * never blocks.
 *
 * Nothing here prints, exits or handles signals. After fork, the child must call penstock_redis_open itself, and must
 * not use or free its parent's handles and stores. */
#ifndef PENSTOCK_REDIS_H
#define PENSTOCK_REDIS_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- This process as a node of the fleet, that is, of the processes that share limits through one Redis. ----
 * Any number of threads may share a penstock_redis. */

struct penstock_redis;

struct penstock_redis_options {
	/* Optional. Called when Redis fails or recovers, and when Penstock's module is loaded into it or goes away. It
	 * is called about once a second at most, from any thread, and must not call this library. */
	void (*log)(void *context, const char *message);
	void *context;
};

/* Check the `redis` section and its TLS files without connecting. Rules with no such section pass.
 * Returns: 0, or -EINVAL with *error set. */
int penstock_redis_check(const struct penstock_rules *rules, struct penstock_error *error);

/* Join the fleet, and start one thread that keeps this node's membership alive. It is not an error if Redis cannot be
 * reached: each rule's on_store_failure applies until it can be. `rules` is not retained. `options` may be NULL.
 *
 * Blocking: until Redis has answered or the attempt has failed, which takes a few seconds at most. With hard caps and
 *           an empty Redis it takes 0.7 s more, in which any running nodes can tell that data was lost.
 * Returns:  0, or with *error set: -EINVAL for a bad or missing section, -EACCES if Redis answers but cannot be used as
 *           it is set up (credentials, ACL, certificate, eviction policy), or another -errno. */
int penstock_redis_open(const struct penstock_rules *rules, const struct penstock_redis_options *options,
                        struct penstock_redis **redis, struct penstock_error *error);

/* Free its stores first. NULL is fine.
 * Blocking: for up to a second, to deliver the refunds and charges that have not reached Redis yet. */
void penstock_redis_close(struct penstock_redis *redis);

/* Counts are since penstock_redis_open, over all stores. */
struct penstock_redis_stats {
	bool healthy; /* Redis is answering, and has not failed lately */
	/* Whether decisions in Redis are made by Penstock's module or by its Lua script. Both are true in a Cluster
	 * where only some servers have the module. Neither is true until Redis has been reached. */
	bool by_module, by_script;
	uint32_t nodes;            /* the node count that `on_store_failure: share` divides by; 0 while unknown */
	uint64_t calls;            /* calls of the script or the module that were made for rules */
	uint64_t decided;          /* requests that Redis decided */
	uint64_t refused_locally;  /* requests refused without asking Redis, as the key was known to be exhausted */
	uint64_t failed;           /* requests decided by on_store_failure */
	uint64_t owed;             /* charges, refunds and resets that are waiting to be delivered to Redis */
	uint64_t dropped;          /* charges, refunds and resets that were discarded for lack of room */
	uint64_t answered_calls;   /* divide call_duration_ns by this to get the mean round trip */
	uint64_t call_duration_ns; /* summed over answered_calls */
	uint64_t losses;           /* times that Redis may have lost data: it was emptied, restarted or replaced */
	int64_t latest_loss_ns;    /* the Unix time at which this node noticed the latest; 0 if there was none */
	bool recovering;           /* hard caps follow on_store_failure until the nodes have restored their keys */
	uint64_t restored;         /* keys that this node has put back after a loss */
	uint64_t copies;           /* keys of hard caps that this node could put back now */
};

struct penstock_redis_stats penstock_redis_get_stats(struct penstock_redis *redis);
#define penstock_redis_stats(...) penstock_redis_get_stats(__VA_ARGS__)

/* ---- Stores, for penstock_caller_new. A store belongs to one thread at a time. ---- */

/* Make a store that sends its requests through the thread that penstock_redis_open started. That thread batches the
 * requests of all such stores into shared script calls. Returns: 0 or -errno. */
int penstock_redis_store_new(struct penstock_redis *redis, struct penstock_store **store);

/* For jobs submitted to a store from penstock_redis_store_new: the descriptor is readable while any of them have
 * completed, and penstock_redis_store_dispatch calls their `done`. Neither call blocks. A store from
 * penstock_redis_store_on_loop needs neither: its descriptor is -1, and dispatching does nothing. */
int penstock_redis_store_fd(const struct penstock_store *store);
void penstock_redis_store_dispatch(struct penstock_store *store);

struct uv_loop_s;

/* Make a store that has its own connections on your libuv loop. The loop calls each job's `done`, and no other thread
 * is involved. Use penstock_submit with this store, because the blocking calls would run your loop themselves.
 * Returns: 0 or -errno. */
int penstock_redis_store_on_loop(struct penstock_redis *redis, struct uv_loop_s *loop, struct penstock_store **store);

/* Free its callers first, and do not call this from a job's `done`. A store on your loop keeps the loop alive until its
 * calls have been answered or have timed out, so run the loop to its end before penstock_redis_close. NULL is fine. */
void penstock_redis_store_free(struct penstock_store *store);

#ifdef __cplusplus
}
#endif

#endif
