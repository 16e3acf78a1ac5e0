/* Keeps the rules in force in step with the overrides: those set on this node, those that other nodes publish in Redis,
 * and their expiry. It also publishes this node's heartbeat. It runs on the node's thread. */
#pragma once

#include "net/address.h"
#include "node/overrides/peers.h"
#include "node/reloader.h"

struct override_sync {
	struct reloader *reloader; /* NULL until it is started */
	struct peers peers;
	uv_timer_t timer;
	struct task task;
	char host[256];
	char address[ADDRESS_TEXT_SIZE]; /* empty until the node is announced */
	int64_t started_ns;
};

/* Blocking: runs the loop for up to a second, to learn the fleet's overrides before the first request. */
void ps_override_sync_start(struct override_sync *sync, struct reloader *reloader);
/* From now on the other nodes list this one, under that address. */
void ps_override_sync_announce(struct override_sync *sync, const char *address);

/* `spec` needs no id and no times.
 * Returns: the override, which may yet have failed to take effect on this node; or NULL, with *error set. */
const struct override *ps_override_sync_set(struct override_sync *sync, struct override_spec spec, int64_t duration_ns,
                                            struct penstock_error *error);
/* Returns: false if no such override is running. */
bool ps_override_sync_end(struct override_sync *sync, const char *id);

/* Writes an array that describes each node of the fleet, this one first. */
void ps_override_sync_write_nodes(const struct override_sync *sync, struct json_writer *json, const char *name);

/* Close it before the reloader, and free it after the loop has closed. */
void ps_override_sync_close(struct override_sync *sync);
void ps_override_sync_free(struct override_sync *sync);
