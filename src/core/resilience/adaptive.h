/* A concurrency limit that follows a backend's capacity. It has no lock or clock: the gate calls it under its own lock.
 *
 * With c calls in flight at a mean latency L, where an unloaded call takes B, only c * B / L are being worked on and
 * the rest queue. The limit is one and a half times that, plus one: enough to keep the backend busy and to find out
 * when it can do more. B, the baseline, cannot be seen under load, so now and then a probe cuts the limit until latency
 * stops falling. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A round: the latency samples of the calls that end while the limit has one value. */
struct latency_round {
	uint64_t unsettled; /* calls still to skip, because they began before the limit changed */
	int64_t started_ns;
	uint64_t count, peak;
	double sum_ns, sum_of_squares;
	bool was_full;
};

struct adaptive {
	uint32_t limit, min_limit, max_limit;
	double baseline_ns; /* B; 0 until the first round ends */
	uint32_t rounds_until_probe;
	uint32_t probed_limit;  /* the limit that the last probe gave */
	uint32_t risen_rounds;  /* consecutive rounds with the limit well above probed_limit */
	uint32_t highest_limit; /* the highest limit that was fully used since the last probe */
	struct latency_round round;

	bool is_probing;
	double previous_ns; /* the latency at the limit before this one */
	double best_rate;   /* the highest throughput during this probe, in calls per nanosecond */
};

/* Sets the bounds of the limit. `adaptive` starts zeroed, and keeps what it has learnt if this is called again. */
void ps_adaptive_bound(struct adaptive *adaptive, uint32_t min_limit, uint32_t max_limit);

/* Records a call that has ended. in_flight includes the call itself. */
void ps_adaptive_learn(struct adaptive *adaptive, int64_t latency_ns, bool failed, uint64_t in_flight, int64_t now_ns);

/* A call had to wait or was refused. Only then can the limit fall. */
static inline void adaptive_note_full(struct adaptive *adaptive)
{
	adaptive->round.was_full = true;
}
