/* The node's thread, which runs the node's loop. A caller that blocks runs the loop in its place meanwhile, since
 * waking one thread to send a call and another to hand back its answer would take as long as Redis does. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct penstock_redis;

/* Under the node's loop_lock. */
struct node_thread {
	pthread_t id;
	int sleeper;       /* an epoll set with the loop's descriptor, which is muted while there is a stand-in */
	uint64_t wakes_ms; /* on the loop's clock: when the thread wakes at the latest */
	bool has_stand_in;
};

/* Returns: 0 or -errno. */
int ps_thread_start(struct penstock_redis *node);
void ps_thread_stop(struct penstock_redis *node);

/* The rest are called with the loop's lock held, by one stand-in at a time. */
void ps_thread_relieve(struct penstock_redis *node);

/* Lets go of the lock until the loop has something to do or `other` is readable. */
void ps_thread_await_work(struct penstock_redis *node, int other);

void ps_thread_resume(struct penstock_redis *node);
