#include "simulation/world/faults.h"

#include "test.h"

#define RECOVERY_NS (1700 * MS) /* a second's patience with a silent connection, and the pause before the next try */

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
	case SWALLOWED:
	case DEPARTURE:
		return fault->from_ns >= ns;
	case FAILOVER:
	case WIPE:
	case SHORTAGE:
		return true;
	default:
		return false;
	}
}

struct outlook fault_plan_outlook(unsigned node, int64_t from_ns, int64_t until_ns)
{
	/* Time to connect, look for the primary, load a script and make a call. */
	const int64_t errand_ns = 16 * fault_plan.latency_ns + 2 * MS;
	struct outlook outlook = { .over_ns = until_ns + errand_ns, .is_calm = true };
	for (size_t i = 0; i < fault_plan.fault_count; i++) {
		const struct fault *fault = &fault_plan.faults[i];
		const int64_t recovered_ns = fault->until_ns + RECOVERY_NS;
		if (!(fault->nodes >> node & 1) || fault->from_ns > outlook.over_ns || recovered_ns < from_ns)
			continue;
		outlook.is_calm = false;
		outlook.may_lose |= loses_after(fault, from_ns);
		if (recovered_ns + errand_ns > outlook.over_ns) {
			outlook.over_ns = recovered_ns + errand_ns;
			i = SIZE_MAX; /* those that were passed over may now be in reach */
		}
	}
	return outlook;
}
