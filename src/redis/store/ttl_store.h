/* A key-value store in Redis for small strings that expire by themselves (lua/ttl_store.lua). Nodes use it for what
 * they must tell each other about single requests, such as the answer to an idempotency key. */
#pragma once

#include "penstock/store.h"

enum ttl_action {
	TTL_GET,     /* the reply is the stored value */
	TTL_CLAIM,   /* store the value, unless there is one that is not `expected`; that is then the reply */
	TTL_RENEW,   /* give the key a new lifetime, if its value is `expected` */
	TTL_PUT,     /* store the value, unless the stored one is newer: bytes 1 to 7 of each are a time */
	TTL_DROP,    /* remove the key, if its value is `expected` */
	TTL_APPEND,  /* add the value to the end; a reply that is not empty says that there is no room */
	TTL_COLLECT, /* remove the key; its value is the reply */
};

#define TTL_NAME_BYTES 16

struct ttl_command {
	enum ttl_action action;
	unsigned char name[TTL_NAME_BYTES];
	struct penstock_text value;
	struct penstock_text expected; /* the start of a stored value; empty for none */
	int64_t lifetime_ns;
	/* Optional. Called once, from the loop. `reply` is NULL if Redis did not answer in time. */
	void (*done)(void *context, const struct penstock_text *reply);
	void *context;
};

struct ttl_call;

/* `store` must be one from penstock_redis_store_on_loop(). The command is copied. If the sender never gets the reply to
 * a claim, the claim is dropped again.
 * Returns: a handle that lasts until `done`; or NULL, with no `done` to follow, if Redis is down, or for a claim
 * while the nodes are restoring what Redis has lost. */
struct ttl_call *ps_ttl_store_send(struct penstock_store *store, const struct ttl_command *command);

/* Whether Redis's memory is running short, so that values which are no longer needed should be dropped. */
bool ps_ttl_store_is_short(struct penstock_store *store);

/* `done` will not be called. Takes NULL. */
void ps_ttl_store_abandon(struct ttl_call *pending);
