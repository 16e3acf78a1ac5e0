/* What a backend gets from gateways whose rules meet in random combinations. seeds.h has its usage. */
#include "simulation/check/check.h"
#include "simulation/seeds.h"

static bool summarize(void)
{
	printf("%zu requests reached the backend, %zu after a wait and %zu after a reload while undecided. %zu gave "
	       "up. Also %zu failed reloads, %zu stalls, %zu openings of a breaker, and %zu refusals checked\n",
	       coverage.arrivals, coverage.after_waits, coverage.after_reloads, coverage.given_up,
	       coverage.failed_reloads, coverage.stalls, coverage.openings, coverage.backend_refusals);
	return coverage.after_waits && coverage.after_reloads && coverage.given_up && coverage.failed_reloads &&
	       coverage.stalls && coverage.openings && coverage.backend_refusals;
}

int main(int count, char **arguments)
{
	return seeds_main(count, arguments,
	                  (struct simulation){ 40, plan_make_with_backend, check_backend, summarize });
}
