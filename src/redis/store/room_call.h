/* Passes a waiting room's message to lua/room.lua, and brings back the reply. A message is never sent twice. */
#pragma once

#include "redis/store/store.h"

/* A store's submit and cancel methods, for a call that carries such a message. */
bool ps_room_call_submit(struct redis_store *store, struct penstock_store_call *call);
void ps_room_call_cancel(struct penstock_store_call *call);
