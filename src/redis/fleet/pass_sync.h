/* Keeps this node's copies of the waiting rooms' passes in step with Redis (lua/passes.lua), so that no request waits
 * for Redis to have its pass checked. rules/room/pass_call.h is the table's side. Zeroed, it is ready for use. */
#pragma once

#include "redis/client/client.h"

struct fleet;
struct penstock_passes;

struct pass_sync {
	struct synced_passes *tables;
};

/* Sync a table from now on, for as long as anything else refers to it. Returns: 0 or -ENOMEM. */
int ps_pass_sync_add(struct fleet *fleet, const char *rule_name, struct penstock_passes *passes);

void ps_pass_sync_tick(struct fleet *fleet);

/* Sends what is unsent. Returns: whether any call is in flight. */
bool ps_pass_sync_deliver(struct fleet *fleet);

/* Call it after the fleet's client has been freed. */
void ps_pass_sync_free(struct pass_sync *sync);

/* Adds a room's keys to a call of SCRIPT_ROOM or SCRIPT_PASSES. Any thread may call it. */
void ps_room_keys_add(const struct fleet *fleet, const char *rule_name, struct redis_call *call);
