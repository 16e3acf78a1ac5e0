/* Copies of the keys that Redis last showed to be exhausted. Other nodes can only have added to them, refunds and
 * resets aside, so what a copy refuses, Redis would refuse too. */
#pragma once

#include "redis/store/check.h"

#define EXHAUSTED_KEYS 16384
#define EXHAUSTED_FRESH_NS PENSTOCK_SECOND

/* One reading of Redis's clock, made at some time between two of this node's. */
struct sighting {
	int64_t redis_ns;
	int64_t sent_ns, received_ns;
};

struct exhausted_key {
	struct key local_key;
	uint64_t rule_serial;
	uint32_t limit_index, ring_size;
	struct sighting sighting;
	union state *state;
	size_t room_bytes;
};

/* Zeroed, it is empty. */
struct exhausted {
	struct exhausted_key keys[EXHAUSTED_KEYS];
	size_t state_bytes;
};

void ps_exhausted_destroy(struct exhausted *exhausted);
void ps_exhausted_remember(struct exhausted *exhausted, const struct target *target, const struct stored *stored,
                           struct sighting sighting);
void ps_exhausted_forget(struct exhausted *exhausted, struct key local_key);

/* Returns: whether a copy no older than oldest_ns refuses the take, whose decision is then set. */
bool ps_exhausted_refuses(struct exhausted *exhausted, struct take *take, int64_t now_ns, int64_t oldest_ns);
