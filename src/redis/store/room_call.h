/* A waiting room's errands: each is one run of lua/room.lua, and is never sent again. */
#pragma once

#include "redis/store/store.h"

/* As a store's submit and cancel, for a call with an errand. */
bool ps_store_run_errand(struct redis_store *store, struct penstock_store_call *call);
void ps_store_drop_errand(struct penstock_store_call *call);
