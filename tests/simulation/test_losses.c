/* Hard caps on a fleet whose Redis loses data in every way that it can. seeds.h has its usage. */
#include "simulation/check/check.h"
#include "simulation/seeds.h"

static bool summarize(void)
{
	const size_t *after = coverage.after_losses;
	printf("Checked: %zu admissions after an empty restart, %zu after an old snapshot, %zu after a failover, %zu "
	       "after "
	       "a flush, %zu after two losses and %zu after a late node's return. %zu keys ended at an exact figure\n",
	       after[WIPE], after[SNAPSHOT], after[FAILOVER], after[FLUSH], coverage.after_second_loss,
	       coverage.after_return, coverage.restored_exactly);
	return after[WIPE] && after[SNAPSHOT] && after[FAILOVER] && after[FLUSH] && coverage.after_second_loss &&
	       coverage.after_return && coverage.restored_exactly;
}

int main(int count, char **arguments)
{
	return seeds_main(count, arguments, (struct simulation){ 12, plan_make_with_losses, check_losses, summarize });
}
