/* The script returns only the values that it found, its time, and how many requests it admitted. Replaying the same
 * steps on those values with the core's algorithms gives every decision in full, and verifies the script's count. */
#pragma once

#include "redis/store/check.h"

struct replayed_key {
	struct stored_value stored;
	bool readable;
	bool refused;                   /* its latest check was refused */
	const struct limit_check *last; /* its latest check that could be evaluated, or NULL */
};

/* Sets each check's results. `keys` end as the script left them.
 * Returns: the number of admissions, as the script counts them. */
size_t ps_replay_checks(const struct link *checks, struct replayed_key *keys, int64_t redis_ns);
