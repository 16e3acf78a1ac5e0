/* The background thread, which runs the loop of struct penstock_redis. A caller that blocks pauses it and runs the loop
 * itself, since waking one thread to send a call and another to hand back the reply would take as long as Redis
 * does. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct penstock_redis;

/* Under loop_lock. */
struct loop_thread {
	pthread_t id;
	int epoll_fd; /* the thread sleeps on this; it holds the loop's descriptor, which is muted during a pause */
	uint64_t wakes_ms; /* on the loop's clock: when the thread wakes at the latest */
	bool is_paused;
};

/* Returns: 0 or -errno. */
int ps_thread_start(struct penstock_redis *redis);
void ps_thread_stop(struct penstock_redis *redis);

/* Call the rest with loop_lock held. Only one caller at a time may have the thread paused. */
void ps_thread_pause(struct penstock_redis *redis);

/* Lets go of the lock until the loop has something to do or `other` is readable. */
void ps_thread_await_work(struct penstock_redis *redis, int other);

void ps_thread_resume(struct penstock_redis *redis);
