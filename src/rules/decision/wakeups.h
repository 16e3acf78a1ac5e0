/* A caller's jobs that wait in a queue or for a permit, ordered by when each is to resume. A job runs only on its
 * caller's thread, but any thread may end its wait. */
#pragma once

#include <pthread.h>

#include "penstock/rules.h"
#include "util/heap.h"

struct wakeups {
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	struct heap deadlines;
	void (*wake)(void *context);
	void *context;
	bool has_seen_reload;
};

#define NO_WAKEUPS ((struct wakeups){ .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER })

/* Resume the job of a struct slow_path by due_ns, or at once. Any thread may call these, with any locks held. Being
 * woken early does no harm. */
void ps_wake_at(void *context, int64_t due_ns);
void ps_wake(void *slow);

struct evaluation;
struct slow_path;

/* Call it only when nothing can wake the job any more. */
void ps_wakeup_cancel(struct slow_path *slow);

/* Block until one of the caller's waiting jobs has made some progress. */
void ps_wakeups_await(struct evaluation *eval);
