/* The sliding and fixed windows under a ramp, where the count rises step by step. */
#include "core/algorithm/algorithm.h"
#include "core/algorithm/rate_step.h"

struct penstock_decision ps_ramped_window_check(const struct limit *limit, const union state *state,
                                                const struct limit_request *request)
{
	struct rate_step step = rate_step_at(limit, request->now.unix_ns, 0, false);
	const uint64_t room = usable_capacity(limit, step.capacity, request);
	if (request->cost <= room)
		return window_check(limit->algorithm, limit, state, room, request->cost, request->now);

	const uint64_t remaining = window_check(limit->algorithm, limit, state, room, 0, request->now).remaining;
	if (request_can_never_fit(request, limit->capacity))
		return (struct penstock_decision){ .verdict = PENSTOCK_NEVER, .remaining = remaining };
	int64_t fits_in_ns = 0;
	while (request->cost > usable_capacity(limit, step.capacity, request)) {
		fits_in_ns += step.lasts_ns;
		step = rate_step_at(limit, request->now.unix_ns + fits_in_ns, 0, false);
	}
	const struct penstock_decision then =
	        window_check(limit->algorithm, limit, state, usable_capacity(limit, step.capacity, request),
	                     request->cost, request->now);
	return (struct penstock_decision){ PENSTOCK_DENY, remaining,
		                           .retry_after_ns = later(fits_in_ns, then.retry_after_ns) };
}
