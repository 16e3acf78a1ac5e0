/* What a backend gets from gateways whose rules meet in random combinations. seeds.h has its usage. */
#include "simulation/check/check.h"
#include "simulation/seeds.h"

static bool summarize(void)
{
	printf("%zu requests reached the backend, %zu after a wait and %zu after a reload while undecided. %zu gave "
	       "up. "
	       "Also %zu failed reloads, %zu stalls, %zu openings of a breaker, and %zu refusals checked\n",
	       reach.arrivals, reach.after_waits, reach.after_reloads, reach.given_up, reach.failed_reloads,
	       reach.stalls, reach.openings, reach.backend_refusals);
	return reach.after_waits && reach.after_reloads && reach.given_up && reach.failed_reloads && reach.stalls &&
	       reach.openings && reach.backend_refusals;
}

int main(int count, char **arguments)
{
	return seeds_main(count, arguments, (struct simulation){ plan_make_with_backend, check_backend, summarize });
}
