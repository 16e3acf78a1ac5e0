#ifndef PENSTOCK_SIMULATION_RUN_H
#define PENSTOCK_SIMULATION_RUN_H

#include "simulation/history.h"

/* Makes the seed's plan and runs it, which fills the history. world_end must follow. */
void run_seed(uint64_t seed, void (*make_plan)(void));

/* For a story that is told by hand, between world_begin and world_end and by a plan of its own. */
void run_begin(void);
struct call *run_call(unsigned node, struct call call);
void run_reload(unsigned node, unsigned config);
void run_restart(unsigned node, unsigned config, bool crashes);
void run_end(void);

#endif
