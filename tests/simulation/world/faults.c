#include "simulation/world/faults.h"

#include "test.h"

#define RECOVERY_NS (1700 * MS) /* the timeout of a silent connection, and the pause before the next try */

struct fault_plan fault_plan;

void fault_plan_add(struct fault fault)
{
	assert_true(fault_plan.fault_count < FAULTS_MAX);
	fault_plan.faults[fault_plan.fault_count++] = fault;
}

const struct fault *fault_plan_now(enum fault_kind kind, unsigned node, unsigned server)
{
	for (const struct fault *fault = fault_plan.faults; fault < fault_plan.faults + fault_plan.fault_count; fault++)
		if (fault->kind == kind && fault->nodes >> node & fault->servers >> server & 1 &&
		    fault->from_ns <= world.now_ns && world.now_ns < fault->until_ns)
			return fault;
	return NULL;
}

static bool loses_after(const struct fault *fault, int64_t ns)
{
	switch (fault->kind) {
	case RESET:
	case SILENCE:
	case LOST_WRITE:
	case DEPARTURE:
		return fault->from_ns >= ns;
	case FAILOVER:
	case WIPE:
	case SNAPSHOT:
	case SHORTAGE:
		return true;
	default:
		return false;
	}
}

struct fault_exposure fault_plan_exposure(unsigned node, int64_t from_ns, int64_t until_ns)
{
	/* Time to connect, look for the primary, load a script and make a call. */
	const int64_t call_ns = 16 * fault_plan.latency_ns + 2 * MS;
	struct fault_exposure exposure = { .over_ns = until_ns + call_ns, .is_healthy = true };
	for (size_t i = 0; i < fault_plan.fault_count; i++) {
		const struct fault *fault = &fault_plan.faults[i];
		const int64_t recovered_ns = fault->until_ns + RECOVERY_NS;
		if (!(fault->nodes >> node & 1) || fault->from_ns > exposure.over_ns || recovered_ns < from_ns)
			continue;
		exposure.is_healthy = false;
		exposure.may_lose |= loses_after(fault, from_ns);
		if (recovered_ns + call_ns > exposure.over_ns) {
			exposure.over_ns = recovered_ns + call_ns;
			i = SIZE_MAX; /* start again: the longer span may overlap faults that were skipped */
		}
	}
	return exposure;
}
