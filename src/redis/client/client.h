/* Runs Lua scripts on whichever primary holds their keys: standalone, under Sentinel or in a Cluster. It follows
 * failovers and moving slots, loads scripts as needed, and sends a call again only when Redis has said that it did not
 * run. A client belongs to its loop's thread and never blocks it. No call here runs a callback before it returns, but
 * for ps_client_free. */
#pragma once

#include "redis/client/connection.h"

struct redis_script {
	const char *source;
	char sha[41];
	bool is_in_module; /* a server that has Penstock's module is sent the call that way */
};

/* `source` must outlive the script. A script should fail only before its first write. */
void ps_redis_script_init(struct redis_script *script, const char *source);

enum redis_outcome {
	REDIS_ANSWERED,
	REDIS_UNCONFIRMED, /* it ran and there is a reply, but no replica confirmed its writes in time */
	REDIS_NOT_RUN,
	REDIS_SPLIT, /* not run, because its slot is moving: until that ends, only calls with one key get through */
	REDIS_LOST,  /* it may have run, and nobody will ever know */
};

/* One run of a script. It must stay in place from ps_client_run until `done`. */
struct redis_call {
	const struct redis_script *script;
	struct buffer strings; /* the keys, then the arguments, each written by ps_resp_string */
	size_t key_count, argument_count;
	uint16_t slot; /* of every key */
	bool confirm;  /* wait until a replica has the writes */
	bool stays;    /* do not follow its keys to another server */

	/* Optional. The timeout has passed since the call was made, and it may yet run. `done` still follows, when the
	 * late answer comes or the connection ends. */
	void (*overdue)(struct redis_call *call);
	/* Exactly once. `reply` is NULL unless the script ran, and lasts only for this call. */
	void (*done)(struct redis_call *call, enum redis_outcome outcome, const redisReply *reply);

	/* The client's. */
	bool late; /* `overdue` has been called */
	struct redis_client *client;
	struct redis_channel *lane;      /* once sent */
	unsigned connection;             /* which of the lane's connections took it */
	struct redis_server *redirected; /* by ASK, for one try */
	struct expectation asking, answer;
	struct chain held_chain, timed_chain;
	uint64_t deadline_ms;
	unsigned tries;
	bool with_source, by_module;
};

struct client_events {
	/* The message names the server and the cause. */
	void (*trouble)(void *owner, enum redis_trouble trouble, const char *message);
	/* Optional: a primary that was failing takes calls again. */
	void (*recovered)(void *owner);
};

/* Starts to connect. `settings` must outlive the client. Returns: NULL if memory is short. */
struct redis_client *ps_client_new(uv_loop_t *loop, const struct redis_settings *settings,
                                   const struct client_events *events, void *owner);

/* Ends every call, as not run or lost; the loop frees the memory on its next turn. Not from the client's callbacks. */
void ps_client_free(struct redis_client *client);

/* False while the slot's primary is known to be failing, which includes having an overdue call. */
bool ps_client_available(const struct redis_client *client, uint16_t slot, bool confirm);

/* Returns: a number that names the slot's primary for as long as this client stays connected to it, and that no other
 * client has; or 0. */
uint64_t ps_client_primary(const struct redis_client *client, uint16_t slot);

/* Whether one call may hold keys of different slots: false in a cluster, and until the topology is known. */
bool ps_client_is_single(const struct redis_client *client);

enum redis_deciders {
	REDIS_BY_SCRIPT = 1,
	REDIS_BY_MODULE = 2,
};

/* Returns: the set of what the primaries that are connected decide with. */
unsigned ps_client_deciders(const struct redis_client *client);

/* Whether every primary has been connected to or has failed, or none can be found. */
bool ps_client_settled(const struct redis_client *client);

/* Whether a call that is out is overdue on a connection that is kept only for its late answers. Giving it up closes
 * that connection, and ends all of its calls as lost. */
bool ps_client_is_stranded(const struct redis_call *call);
void ps_client_give_up(struct redis_call *call);

/* Calls made in one turn of the loop go out together. Returns: false, with no callback to follow, if the slot is not
 * available or memory ran short in `strings`. */
bool ps_client_run(struct redis_client *client, struct redis_call *call);

/* Send now what would go out on the loop's next turn. */
void ps_client_flush(struct redis_client *client);
