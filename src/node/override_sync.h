/* Keeps the rules in force in step with the overrides: an operator's here, those of the other nodes, and their ends. */
#pragma once

#include "node/overrides/peers.h"
#include "node/reloader.h"

struct override_sync {
	struct reloader *reloader; /* NULL until it is started */
	struct peers peers;        /* its `store` is NULL without Redis */
	uv_timer_t timer;
	struct task task;
	char host[256];
	char address[ADDRESS_TEXT_SIZE]; /* of the first listener; empty until the node serves */
	int64_t started_ns;
};

/* Blocking: for up to a second, to learn the fleet's overrides before the first request. */
void override_sync_start(struct override_sync *sync, struct reloader *reloader);
/* From now on the other nodes know of this one. */
void override_sync_announce(struct override_sync *sync, const union address *address);

/* `terms` need no id and no times. Returns: the override, or NULL with *error set if it makes no sense. */
const struct override *override_sync_set(struct override_sync *sync, struct override_spec spec, int64_t duration_ns,
                                         struct penstock_error *error);
/* Returns: false if no such override is running. */
bool override_sync_end(struct override_sync *sync, const char *id);

/* Both return a new reference. The array has this node too. */
json_t *override_sync_describe_node(const struct override_sync *sync);
json_t *override_sync_list_nodes(const struct override_sync *sync);

/* Before the regime closes, and after its loop has. */
void override_sync_close(struct override_sync *sync);
void override_sync_free(struct override_sync *sync);
