/* One engine follows another in two steps. First it shares the old state by rule name and makes all the room that it
 * will need, while the old one goes on deciding. Then it takes over: it copies the keys that need another ledger, which
 * may still fail, and only then puts its limits in force, which cannot. */
#pragma once

#include "rules/engine/internal.h"

/* The first step, which gives the engine its states. `old` may be NULL, and then there is no second.
 * Returns: 0, -ENOSPC or another -errno. */
int ps_reload_begin(struct penstock_engine *engine, struct penstock_engine *old);

/* Undo the first step, if the engine has not taken over. */
void ps_reload_abandon(struct penstock_engine *engine);

/* Give each usage the memory that the engine's rules have for it. */
void ps_allot_memory(struct penstock_engine *engine);
