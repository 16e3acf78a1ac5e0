/* Runs the nodes under traffic, either from a seed or step by step. */
#pragma once

#include "simulation/history.h"

/* Makes the seed's plan and runs it, which fills the history. world_end must follow. */
void run_seed(uint64_t seed, void (*make_plan)(void));

/* For a hand-written scenario. It sets its own plan, and calls these between world_begin and world_end. */
void run_begin(void);
struct call *run_call(unsigned node, struct call call);
void run_reload(unsigned node, unsigned config);
void run_restart(unsigned node, unsigned config, bool crashes);
void run_end(void);
