/* The script returns the values that it found and its time. Running the same steps on them with the core's algorithms
 * gives every decision in full, and checks the script's count of admissions. */
#pragma once

#include "redis/store/check.h"

struct replayed_key {
	struct stored stored;
	bool readable;
	bool refused;            /* its latest take was */
	const struct take *last; /* that could be judged, or NULL */
};

/* Sets each take's results. `keys` end as the script left them.
 * Returns: the number of admissions, as the script counts them. */
size_t ps_replay_takes(const struct chain_list *takes, struct replayed_key *keys, int64_t redis_ns);
