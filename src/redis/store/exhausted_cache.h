/* Copies of the keys that Redis last showed to be exhausted, so that a flood is refused without calling Redis. Refunds
 * and resets aside, other nodes can only have added to those keys, so what a copy refuses, Redis would refuse too. */
#pragma once

#include "redis/store/check.h"

#define EXHAUSTED_KEYS 16384
#define EXHAUSTED_FRESH_NS PENSTOCK_SECOND
/* A payment that is tried again must see another node's refund at once, so a hard cap's copy answers only a flood. */
#define EXHAUSTED_FLOOD 8

/* One reading of Redis's clock, made between two readings of this node's monotonic one. */
struct clock_sample {
	int64_t redis_ns;
	int64_t sent_ns, received_ns;
};

struct exhausted_key {
	struct key local_key;
	uint64_t rule_serial;
	uint64_t count; /* of its limit, which may be its own */
	uint32_t limit_index, ring_size;
	size_t refusals; /* by Redis, with no long pause between them */
	struct clock_sample sample;
	union state *state;
	size_t allocated_bytes;
};

/* Zeroed, it is empty. */
struct exhausted_cache {
	struct exhausted_key keys[EXHAUSTED_KEYS];
	size_t state_bytes;
};

void ps_exhausted_destroy(struct exhausted_cache *exhausted);
void ps_exhausted_remember(struct exhausted_cache *exhausted, const struct check_target *target,
                           const struct stored_value *stored, struct clock_sample sample, size_t refusals);
void ps_exhausted_forget(struct exhausted_cache *exhausted, struct key local_key);

/* Returns: whether a copy no older than oldest_ns refuses the check, whose decision is then set. */
bool ps_exhausted_refuses(struct exhausted_cache *exhausted, struct limit_check *check, int64_t now_ns,
                          int64_t oldest_ns);
