/* Resumes a caller's jobs that wait in a queue or for a permit. It runs on the caller's event loop. */
#pragma once

#include "net/timer.h"
#include "penstock/protection.h"

struct dispatcher {
	struct penstock_caller *caller; /* NULL unless it is open */
	uv_async_t wakeup;
	struct timer_queue *timers;
	struct timer timer;
};

/* Start zeroed. Returns: 0 or a libuv error. */
int ps_dispatcher_open(struct dispatcher *dispatcher, uv_loop_t *loop, struct timer_queue *timers,
                       struct penstock_caller *caller);
/* Makes it look at the jobs soon. Any thread may call it. */
void ps_dispatcher_wake(struct dispatcher *dispatcher);
/* Once the caller's jobs have ended. The structure must outlive the loop's next turn. */
void ps_dispatcher_close(struct dispatcher *dispatcher);
