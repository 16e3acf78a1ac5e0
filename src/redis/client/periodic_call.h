/* A script call that is made again and again, one at a time, such as a heartbeat. On a connection that has gone silent
 * a call may never end, so once it is overdue the next one replaces it. */
#pragma once

#include "redis/client/client.h"

#define PERIODIC_ATTEMPTS 2 /* one on a silent connection, and one on its replacement */

struct periodic_call;

/* `reply` is NULL if the call failed. A call that has been replaced is not reported. */
typedef void periodic_callback(struct periodic_call *periodic, const redisReply *reply, bool is_late);

struct periodic_attempt {
	struct redis_call call;
	struct periodic_call *periodic; /* NULL unless the call is in flight */
};

/* Zeroed, it is ready for use. */
struct periodic_call {
	periodic_callback *ended;
	struct periodic_attempt attempts[PERIODIC_ATTEMPTS];
	struct periodic_attempt *out; /* the latest attempt, until it ends */
};

/* Whether a call is in flight and not yet overdue. */
static inline bool periodic_is_awaited(const struct periodic_call *periodic)
{
	return periodic->out && !periodic->out->call.late;
}

/* Returns: an empty call to add keys and arguments to, or NULL if both attempts are still in flight. */
struct redis_call *ps_periodic_prepare(struct periodic_call *periodic, enum script_id script);

/* Returns: false if the prepared call cannot be sent, and then `ended` is not called. */
bool ps_periodic_run(struct periodic_call *periodic, struct redis_client *client, struct redis_call *call,
                     periodic_callback *ended);
void ps_periodic_destroy(struct periodic_call *periodic);
