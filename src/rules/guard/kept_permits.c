#include "rules/guard/kept_permits.h"

#include <stdlib.h>

#include "rules/guard/permits.h"

/* A list of them ends with one that has no gate. */
struct kept_permit {
	struct penstock_permit permit;
	struct holding *gate;
};

bool ps_finish_keeping_permits(struct penstock_job *job, struct kept_permit **permits)
{
	const struct penstock_receipt *receipt = job->receipt;
	struct guard_part *const guards = receipt && receipt->progress ? receipt->progress->guards : NULL;
	*permits = guards ? calloc(receipt->part_count + 1, sizeof(**permits)) : NULL;
	if (guards && !*permits)
		return false;
	struct kept_permit *kept = *permits;
	for (struct guard_part *guard = guards; guard; guard = guard->next)
		if (ps_gate_transfer(&guard->permit, &kept->permit, &guard->ask, 0))
			kept++->gate = ps_holding_share(part_state(receipt, guard->part)->holdings[PIECE_GATE]);
	penstock_finish(job);
	return true;
}

void ps_kept_permits_release(struct kept_permit *permits)
{
	for (struct kept_permit *kept = permits; kept && kept->gate; kept++) {
		ps_gate_release(&kept->permit, clock_now(&kept->permit.gate->clock).monotonic_ns);
		ps_holding_release(kept->gate);
	}
	free(permits);
}
