/* Small strings that the nodes of a fleet leave for each other in Redis. Each expires by itself. */
#pragma once

#include "penstock/store.h"

enum ttl_action {
	TTL_CLAIM,   /* store the value unless there is one, which is then the reply */
	TTL_PUT,     /* store the value */
	TTL_DROP,    /* remove the note if it has this value */
	TTL_APPEND,  /* add the value to the end; a reply that is not empty says that there is no room */
	TTL_COLLECT, /* remove the note, which is the reply */
};

#define TTL_NAME_BYTES 16

struct ttl_command {
	enum ttl_action action;
	unsigned char name[TTL_NAME_BYTES];
	struct penstock_text value;
	int64_t lifetime_ns;
	/* Optional. Called once, from the loop. `reply` is NULL if Redis did not answer in time. */
	void (*done)(void *context, const struct penstock_text *reply);
	void *context;
};

struct ttl_call;

/* `store` is one from penstock_redis_store_on_loop. The order is copied. A claim that its maker never hears of is
 * dropped again. Returns: a handle that lasts until `done`, or NULL, with no `done` to follow, if Redis is down. */
struct ttl_call *ps_ttl_store_send(struct penstock_store *store, const struct ttl_command *order);

/* `done` will not be called. Takes NULL. */
void ps_ttl_store_abandon(struct ttl_call *note);
