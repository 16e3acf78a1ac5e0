/* One connection to one server: it resolves, connects, logs in, and pairs replies with commands. Deadlines are its
 * owner's. No call here runs an event before it returns, but for the answers that ps_link_close gives. */
#pragma once

#include <uv.h>

#include "redis/client/reply.h"
#include "redis/client/resp_writer.h"
#include "redis/client/settings.h"
#include "util/chain.h"

enum redis_trouble {
	REDIS_OUTAGE, /* may mend by itself */
	REDIS_FAULT,  /* Redis answers, but cannot be used as it or we are set up */
	REDIS_NOTICE, /* worth knowing, and stops nothing */
};

enum link_purpose {
	LINK_SCOUT,   /* only asks where the primaries are */
	LINK_PRIMARY, /* carries writes, so a replica or a server that evicts will not do */
};

enum redis_mode {
	REDIS_STANDALONE,
	REDIS_SENTINEL,
	REDIS_CLUSTER,
};

struct redis_connection;

struct link_events {
	void (*ready)(void *owner, enum redis_mode mode);
	/* But for a notice, the link is now useless and the owner must close it. */
	void (*trouble)(void *owner, enum redis_trouble trouble, const char *reason);
};

/* A command that awaits its reply. */
struct expectation {
	/* `reply` is NULL if the link closed first, and lasts only for the call. */
	void (*answered)(struct expectation *expectation, const redisReply *reply);
	bool confirm; /* hold a reply that is no error until a replica has the command's writes, or fails to in time */
	bool confirmed; /* the link's to set */
	struct chain chain;
	redisReply *held;
};

/* For `answered`. */
void ps_link_ignore_answer(struct expectation *expectation, const redisReply *reply);

struct link_options {
	uv_loop_t *loop;
	const struct redis_settings *settings;
	const struct endpoint *endpoint;
	enum link_purpose purpose;
	unsigned attempt; /* picks which of a name's addresses is tried first */
	const struct link_events *events;
	void *owner;
};

/* Returns: NULL if memory is short. */
struct redis_connection *ps_link_open(const struct link_options *options);

/* Answers every expectation with NULL; no event follows. May be called from any event or answer. Takes NULL. */
void ps_link_close(struct redis_connection *link);

/* Stops the events, so that only the outstanding answers come. */
void ps_link_disown(struct redis_connection *link);

/* Once ready: append exactly one command to the result, which ps_link_flush sends. */
struct buffer *ps_link_command(struct redis_connection *link, struct expectation *expectation);
void ps_link_flush(struct redis_connection *link);

/* Whether any command awaits its reply. */
bool ps_link_busy(const struct redis_connection *link);

/* Once ready: reads the eviction policy and looks for the module again, which also keeps an idle connection open. */
void ps_link_inspect(struct redis_connection *link);

bool ps_link_is_to_replica(const struct redis_connection *link);

/* Whether the server has this build's version of Penstock's module, and lets this user call it. */
bool ps_link_has_module(const struct redis_connection *link);

/* Until the next inspection. */
void ps_link_forget_module(struct redis_connection *link);
