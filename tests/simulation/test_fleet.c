/* Each figure of each answer, on a fleet under injected faults. seeds.h has its usage. */
#include "simulation/check/check.h"
#include "simulation/seeds.h"

static bool summarize(void)
{
	printf("%zu requests, of which %zu did without Redis. Checked: %zu admissions, %zu by a node's part, %zu "
	       "refusals, %zu figures exactly, %zu permits given and %zu refused\n",
	       reach.calls, reach.fallbacks, reach.admissions, reach.shares, reach.refusals, reach.exact_figures,
	       reach.permits, reach.permit_refusals);
	printf("Of the admissions, %zu were under an override, %zu by a calendar, %zu under a warm-up or ramp (with "
	       "%zu "
	       "refusals) and %zu after a crash. Also %zu refusals by a breaker, %zu trials, %zu full tables, and in "
	       "waiting "
	       "rooms %zu turns and %zu waits\n",
	       reach.overridden, reach.by_calendar, reach.variable_rate, reach.variable_rate_refusals, reach.recovered,
	       reach.breaker_refusals, reach.trials, reach.full_tables, reach.turns, reach.waits);
	return reach.shares && reach.refusals && reach.exact_figures && reach.permits && reach.permit_refusals &&
	       reach.overridden && reach.by_calendar && reach.variable_rate && reach.variable_rate_refusals &&
	       reach.recovered && reach.breaker_refusals && reach.trials && reach.full_tables && reach.turns &&
	       reach.waits;
}

int main(int count, char **arguments)
{
	return seeds_main(count, arguments, (struct simulation){ plan_make, check_history, summarize });
}
