/* Keeps the rules in force in step with the overrides: an operator's here, those of the other nodes, and their ends. */
#pragma once

#include "server/overrides/peers.h"
#include "server/regime.h"

struct steward {
	struct regime *regime; /* NULL until it is started */
	struct peers peers;    /* its `store` is NULL without Redis */
	uv_timer_t timer;
	struct task task;
	char host[256];
	char address[ADDRESS_TEXT_SIZE]; /* of the first listener; empty until the node serves */
	int64_t started_ns;
};

/* Blocking: for up to a second, to learn the fleet's overrides before the first request. */
void steward_start(struct steward *steward, struct regime *regime);
/* From now on the other nodes know of this one. */
void steward_announce(struct steward *steward, const union address *address);

/* `terms` need no id and no times. Returns: the override, or NULL with *error set if it makes no sense. */
const struct override *steward_set(struct steward *steward, struct override_terms terms, int64_t duration_ns,
                                   struct penstock_error *error);
/* Returns: false if no such override is running. */
bool steward_end(struct steward *steward, const char *id);

/* Both return a new reference. The array has this node too. */
json_t *steward_describe_node(const struct steward *steward);
json_t *steward_list_nodes(const struct steward *steward);

/* Before the regime closes, and after its loop has. */
void steward_close(struct steward *steward);
void steward_free(struct steward *steward);
