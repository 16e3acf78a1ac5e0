/* The two windows under a ramp, whose count rises with the pace. */
#include "core/algorithm.h"
#include "core/pace.h"

struct penstock_decision ps_ramped_window_check(const struct limit *limit, const union state *state,
                                                const struct ask *ask)
{
	struct pace pace = pace_at(limit, ask->now.unix_ns, 0, false);
	const uint64_t room = pace_room(limit, pace.capacity, ask);
	if (ask->cost <= room)
		return window_check(limit->algorithm, limit, state, room, ask->cost, ask->now);

	const uint64_t remaining = window_check(limit->algorithm, limit, state, room, 0, ask->now).remaining;
	if (ask_can_never_fit(ask, limit->capacity))
		return (struct penstock_decision){ .verdict = PENSTOCK_NEVER, .remaining = remaining };
	int64_t held_in_ns = 0;
	while (ask->cost > pace_room(limit, pace.capacity, ask)) {
		held_in_ns += pace.lasts_ns;
		pace = pace_at(limit, ask->now.unix_ns + held_in_ns, 0, false);
	}
	const struct penstock_decision then =
	        window_check(limit->algorithm, limit, state, pace_room(limit, pace.capacity, ask), ask->cost, ask->now);
	return (struct penstock_decision){ PENSTOCK_DENY, remaining,
		                           .retry_after_ns = later(held_in_ns, then.retry_after_ns) };
}
