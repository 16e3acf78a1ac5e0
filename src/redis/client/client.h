/* Runs Lua scripts on whichever primary holds their keys: standalone, under Sentinel or in a Cluster. It follows
 * failovers and moving slots, loads scripts as needed, and sends a call again only when Redis has said that it did not
 * run. A client belongs to its loop's thread and never blocks it. Only ps_client_free() runs callbacks before it
 * returns. */
#pragma once

#include "redis/client/connection.h"
#include "redis/client/scripts.h"
#include "redis/format/fence.h"

enum redis_outcome {
	REDIS_ANSWERED,
	REDIS_UNCONFIRMED, /* it ran and there is a reply, but no replica confirmed its writes in time */
	REDIS_NOT_RUN,
	REDIS_SPLIT,  /* not run, because its slot is moving: until that ends, only calls with one key get through */
	REDIS_FENCED, /* not run, because its fence was not as it expected */
	REDIS_LOST,   /* the connection ended first, so it is unknown whether it ran */
};

struct redis_call;

typedef void redis_overdue_callback(struct redis_call *call);
typedef void redis_done_callback(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply);

/* One run of a script. It must stay in place from ps_client_run until `done`. */
struct redis_call {
	enum script_id script;
	struct buffer strings; /* the keys, then the arguments, each written by ps_resp_string */
	size_t key_count, argument_count;
	uint16_t slot;    /* of every key */
	bool confirm;     /* wait until a replica has the writes */
	bool no_redirect; /* do not follow its keys to another server */
	struct fence
	        fence; /* if it has a key, it is sent as one more key, the first, and one more argument, the last */

	/* Optional. Called when the timeout passes, although the script may yet run. `done` still follows, when the
	 * late reply comes or the connection ends. */
	redis_overdue_callback *overdue;
	/* Called exactly once. `reply` is NULL unless the script ran, and lasts only for this call. */
	redis_done_callback *done;

	/* The client sets the rest. */
	bool late; /* `overdue` has been called */
	struct redis_client *client;
	struct redis_channel *channel;   /* once sent */
	unsigned connection_number;      /* which of the channel's connections it was sent on */
	struct redis_server *redirected; /* where an ASK reply sent it, for one try */
	struct pending_reply asking, answer;
	struct link held_link, timed_link;
	uint64_t deadline_ms;
	unsigned tries;
	bool with_source, by_module;
	bool is_owned; /* by the client, since it is from ps_redis_call_new() */
};

/* Empties a call that is zeroed or has ended. It keeps the memory of `strings`. */
void ps_redis_call_init(struct redis_call *call, enum script_id script, redis_overdue_callback *overdue,
                        redis_done_callback *done);

/* Allocates a zeroed struct of `size` bytes that begins with a call, and initialises that call. It must be given to
 * ps_client_run(), and is freed when that fails, or else after `done`. Returns: NULL if memory is short. */
void *ps_redis_call_new(size_t size, enum script_id script, redis_overdue_callback *overdue, redis_done_callback *done);

/* Keys go before the arguments. The first key decides the call's slot. */
void ps_redis_call_add_key(struct redis_call *call, const char *name, size_t length);

/* Counts one more argument. Returns: the buffer to write it to, with one of the ps_resp_ functions. */
static inline struct buffer *call_argument(struct redis_call *call)
{
	call->argument_count++;
	return &call->strings;
}

struct client_events {
	/* The message names the server and the cause. */
	void (*problem)(void *owner, enum redis_severity severity, const char *message);
	/* A primary that was failing takes calls again. */
	void (*recovered)(void *owner);
	/* A call with a fence is about to end as REDIS_FENCED. */
	void (*fenced)(void *owner, const struct fence *fence);
};

/* Starts to connect. `settings` must outlive the client. Returns: NULL if memory is short. */
struct redis_client *ps_client_new(uv_loop_t *loop, const struct redis_settings *settings,
                                   const struct client_events *events, void *owner);

/* Ends every call, as not run or lost; the loop frees the memory on its next turn. Do not call it from the client's
 * callbacks. */
void ps_client_free(struct redis_client *client);

/* False while the slot's primary is known to be failing, which includes having an overdue call. */
bool ps_client_available(const struct redis_client *client, uint16_t slot, bool confirm);

/* Returns: an id, unique in the process, of the current connection to the slot's primary; 0 if there is none. While the
 * id stays the same, so does the server process at the other end. */
uint64_t ps_client_connection_id(const struct redis_client *client, uint16_t slot);

/* Whether one call may hold keys of different slots: false in a cluster, and until the topology is known. */
bool ps_client_is_single(const struct redis_client *client);

enum redis_deciders {
	REDIS_BY_SCRIPT = 1,
	REDIS_BY_MODULE = 2,
};

/* Returns: the redis_deciders that the connected primaries use, as a bit set. */
unsigned ps_client_deciders(const struct redis_client *client);

/* Whether every primary has been connected to or has failed, or none can be found. */
bool ps_client_settled(const struct redis_client *client);

/* Calls made in one turn of the loop go out together. Returns: false, with no callback to follow, if the slot is not
 * available or memory ran short in `strings`. */
bool ps_client_run(struct redis_client *client, struct redis_call *call);

/* Send now what would go out on the loop's next turn. */
void ps_client_flush(struct redis_client *client);
