#include "rules/decision/detached_permits.h"

#include <stdlib.h>

#include "rules/decision/guard_stage.h"

/* A list of them ends with one that has no gate. */
struct detached_permit {
	struct penstock_permit permit;
	struct ref *gate;
};

bool ps_job_detach_permits(struct penstock_job *job, struct detached_permit **permits)
{
	const struct penstock_receipt *receipt = job->receipt;
	struct guard_part *const guards = receipt && receipt->slow ? receipt->slow->guards : NULL;
	*permits = guards ? calloc(receipt->part_count + 1, sizeof(**permits)) : NULL;
	if (guards && !*permits)
		return false;
	struct detached_permit *kept = *permits;
	for (struct guard_part *guard = guards; guard; guard = guard->next)
		if (ps_gate_transfer(&guard->permit, &kept->permit, &guard->ask, 0))
			kept++->gate = ps_ref_acquire(part_state(receipt, guard->part)->refs[COMPONENT_GATE]);
	penstock_finish(job);
	return true;
}

void ps_detached_permits_release(struct detached_permit *permits)
{
	for (struct detached_permit *kept = permits; kept && kept->gate; kept++) {
		ps_gate_release(&kept->permit, clock_now(&kept->permit.gate->clock).monotonic_ns);
		ps_ref_release(kept->gate);
	}
	free(permits);
}
