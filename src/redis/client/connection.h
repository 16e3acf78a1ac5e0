/* One connection to one Redis server: it resolves the name, connects, logs in, and pairs replies with commands. Its
 * owner enforces deadlines. Only ps_connection_close() runs callbacks before it returns. */
#pragma once

#include <uv.h>

#include "redis/client/reply.h"
#include "redis/client/resp_writer.h"
#include "redis/client/settings.h"
#include "util/list.h"

enum redis_severity {
	REDIS_OUTAGE, /* may end by itself */
	REDIS_FAULT,  /* Redis answers, but its settings or ours are wrong */
	REDIS_NOTICE, /* worth knowing, and stops nothing */
};

enum connection_purpose {
	CONNECTION_DISCOVERY, /* only asks where the primaries are */
	CONNECTION_PRIMARY,   /* carries writes, so a replica or a server that evicts will not do */
};

enum redis_mode {
	REDIS_STANDALONE,
	REDIS_SENTINEL,
	REDIS_CLUSTER,
};

struct redis_connection;

struct connection_events {
	void (*ready)(void *owner, enum redis_mode mode);
	/* Unless it is a notice, the connection is now useless and the owner must close it. */
	void (*problem)(void *owner, enum redis_severity severity, const char *reason);
};

struct pending_reply;

/* `reply` is NULL if the connection closed first, and lasts only for the call. */
typedef void reply_callback(struct pending_reply *pending, const redisReply *reply);

/* A command that awaits its reply. */
struct pending_reply {
	reply_callback *answered; /* NULL if the reply does not matter */
	bool confirm;   /* hold back a successful reply until a replica has the writes, or the timeout passes */
	bool confirmed; /* set by the connection: a replica has them */
	struct link link;
	redisReply *held;
};

struct connection_options {
	uv_loop_t *loop;
	const struct redis_settings *settings;
	const struct endpoint *endpoint;
	enum connection_purpose purpose;
	unsigned attempt; /* picks which of a name's addresses is tried first */
	const struct connection_events *events;
	void *owner;
};

/* Returns: NULL if memory is short. */
struct redis_connection *ps_connection_open(const struct connection_options *options);

/* Answers every pending command with NULL; no event follows. May be called from any callback. Takes NULL. */
void ps_connection_close(struct redis_connection *connection);

/* Stops the events. The replies that are pending still come. */
void ps_connection_mute(struct redis_connection *connection);

/* For a connection that is ready. Returns: the buffer to append exactly one command to, which ps_connection_flush()
 * sends. */
struct buffer *ps_connection_command(struct redis_connection *connection, struct pending_reply *pending,
                                     reply_callback *answered);
/* The same for a command that is all text, given as WORDS("INFO", "memory"). */
void ps_connection_send(struct redis_connection *connection, struct pending_reply *pending, reply_callback *answered,
                        const char *const *words);
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
void ps_connection_flush(struct redis_connection *connection);

/* Whether any command awaits its reply. */
bool ps_connection_busy(const struct redis_connection *connection);

/* For a connection that is ready: checks the eviction policy and looks for the module again. This also keeps an idle
 * connection open. */
void ps_connection_inspect(struct redis_connection *connection);

/* For a connection that carries writes. Returns: the run ID of the server's process, or "" if it does not tell. */
const char *ps_connection_run_id(const struct redis_connection *connection);

bool ps_connection_is_to_replica(const struct redis_connection *connection);

/* Whether the server has this build's version of Penstock's module, and lets this user call it. */
bool ps_connection_has_module(const struct redis_connection *connection);

/* Treats the module as absent until the next inspection. */
void ps_connection_forget_module(struct redis_connection *connection);
