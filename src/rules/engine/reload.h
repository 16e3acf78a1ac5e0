/* A reload, in which a new engine follows an old one, has two steps. In penstock_engine_new, the new engine shares the
 * old state by rule name and allocates what it will need, while the old one goes on deciding. In
 * penstock_engine_take_over, with all threads stopped, it copies the keys that need another table, which may still
 * fail, and only then puts its limits in force, which cannot. Private to src/rules. */
#pragma once

#include "rules/engine/internal.h"

/* The first step, which gives the engine its states. `old` may be NULL, and then there is no second.
 * Returns: 0, -ENOSPC or another -errno. */
int ps_reload_begin(struct penstock_engine *engine, struct penstock_engine *old);

/* Undo the first step, if the engine has not taken over. */
void ps_reload_abandon(struct penstock_engine *engine);

/* Give each limiter its share of the engine's `memory`. */
void ps_allot_memory(struct penstock_engine *engine);
