/* Limits shared through Redis or Valkey. Open the rule file's `redis` section once per process, and give each thread's
 * caller a store: penstock_decide then blocks for at most the section's `timeout`, and penstock_submit never blocks.
 * Nothing here prints, exits or handles signals. After fork, the child must open its own and leave these alone. */
#ifndef PENSTOCK_REDIS_H
#define PENSTOCK_REDIS_H

#include "penstock/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- This process as a node of the fleet. Any number of threads may share it. ---- */

struct penstock_redis;

struct penstock_redis_options {
	/* Optional. Told when Redis fails, is back, or gains or loses the module; about once a second at most, from any
	 * thread. It must not call this library. */
	void (*log)(void *context, const char *message);
	void *context;
};

/* Check the `redis` section and its TLS files without connecting. Rules with no such section pass.
 * Returns: 0, or -EINVAL with *error set. */
int penstock_redis_check(const struct penstock_rules *rules, struct penstock_error *error);

/* Join the fleet, and start one thread that keeps this node in it. A Redis that cannot be reached is no error: each
 * rule's on_store_failure applies until it can. `rules` is not retained. options: NULL for none.
 * Blocking: until Redis has answered or failed to; a few seconds at most.
 * Returns:  0, or with *error set: -EINVAL for a bad or missing section, -EACCES if Redis answers but cannot be used as
 *           it is set up (credentials, ACL, certificate, eviction policy), or another -errno. */
int penstock_redis_open(const struct penstock_rules *rules, const struct penstock_redis_options *options,
                        struct penstock_redis **redis, struct penstock_error *error);

/* Free its stores first. NULL is fine.
 * Blocking: for up to a second, to deliver the refunds and charges that are still owed. */
void penstock_redis_close(struct penstock_redis *redis);

/* Counts are since penstock_redis_open, over all stores. */
struct penstock_redis_stats {
	bool healthy;              /* Redis is answering, and has not failed lately */
	bool by_module, by_script; /* what decides in Redis: both in a mixed Cluster, neither until it is reached */
	uint32_t nodes;            /* what `share` divides by; 0 while unknown */
	uint64_t calls;            /* calls of the script or the module, sent for rules */
	uint64_t decided;          /* requests that Redis decided */
	uint64_t refused_locally;  /* requests for keys that were known to be exhausted */
	uint64_t failed;           /* requests decided by on_store_failure */
	uint64_t owed;             /* charges, refunds and resets that now wait for Redis */
	uint64_t dropped;          /* those given up for lack of room */
	uint64_t answered_calls;   /* with call_duration_ns, the mean round trip */
	uint64_t call_duration_ns; /* summed over answered_calls */
};

struct penstock_redis_stats penstock_redis_get_stats(struct penstock_redis *redis);
#define penstock_redis_stats(...) penstock_redis_get_stats(__VA_ARGS__)

/* ---- Stores, for penstock_caller_new. A store belongs to one thread at a time. ---- */

/* A store that works through the node's thread, where the requests of all such stores share script calls.
 * Returns: 0 or -errno. */
int penstock_redis_store_new(struct penstock_redis *redis, struct penstock_store **store);

/* For jobs on such a store: the descriptor is readable while some are complete, and dispatching calls their `done`.
 * Neither blocks. A store on your loop needs neither: its descriptor is -1, and dispatching does nothing. */
int penstock_redis_store_fd(const struct penstock_store *store);
void penstock_redis_store_dispatch(struct penstock_store *store);

struct uv_loop_s;

/* A store with connections of its own on your libuv loop, which calls each job's `done`. No other thread is involved.
 * Use penstock_submit with it: the blocking calls would run the loop. Returns: 0 or -errno. */
int penstock_redis_store_on_loop(struct penstock_redis *redis, struct uv_loop_s *loop, struct penstock_store **store);

/* Free its callers first, and do not call it from a job's `done`. A store on your loop keeps the loop alive until its
 * calls are answered or overdue, so run the loop to its end before penstock_redis_close. NULL is fine. */
void penstock_redis_store_free(struct penstock_store *store);

#ifdef __cplusplus
}
#endif

#endif
