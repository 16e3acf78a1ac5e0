/* Each figure of each answer, on a fleet under injected faults. seeds.h has its usage. */
#include "simulation/check/check.h"
#include "simulation/seeds.h"

static bool summarize(void)
{
	printf("%zu requests, of which %zu did without Redis. Checked: %zu admissions, %zu by a node's part, %zu "
	       "refusals, %zu figures exactly, %zu permits given and %zu refused\n",
	       coverage.calls, coverage.fallbacks, coverage.admissions, coverage.shares, coverage.refusals,
	       coverage.exact_figures, coverage.permits, coverage.permit_refusals);
	printf("Of the admissions, %zu were under an override, %zu by a calendar, %zu under a warm-up or ramp (with "
	       "%zu refusals) and %zu after a crash. Also %zu refusals by a breaker, %zu trials, %zu full tables, and "
	       "in waiting rooms %zu turns and %zu waits\n",
	       coverage.overridden, coverage.by_calendar, coverage.variable_rate, coverage.variable_rate_refusals,
	       coverage.recovered, coverage.breaker_refusals, coverage.trials, coverage.full_tables, coverage.turns,
	       coverage.waits);
	return coverage.shares && coverage.refusals && coverage.exact_figures && coverage.permits &&
	       coverage.permit_refusals && coverage.overridden && coverage.by_calendar && coverage.variable_rate &&
	       coverage.variable_rate_refusals && coverage.recovered && coverage.breaker_refusals && coverage.trials &&
	       coverage.full_tables && coverage.turns && coverage.waits;
}

int main(int count, char **arguments)
{
	return seeds_main(count, arguments, (struct simulation){ 40, plan_make, check_history, summarize });
}
