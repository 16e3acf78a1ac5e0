/* Each rule's share of what a flood of keys could use up: Redis's memory, and this node's backlog during an outage. No
 * share is set aside. A rule may instead hold only so many times what is still free, so one rule alone can have most of
 * it, and some is always left for the others. Any thread may use these. */
#pragma once

#include <stdatomic.h>

#include "redis/fleet/schemas.h"

#define SHARES 1024 /* by a hash of the rule's name, so they outlast reloads. Rules that collide have one together */

static inline size_t share_index(const struct form *form)
{
	return (size_t)(form->name[0] << 8 | form->name[1]) % SHARES;
}

/* Zeroed, Redis has plenty. */
struct memory_shares {
	/* Between two looks at Redis, the node goes by what it has added, as if every node had added as much. */
	_Atomic uint64_t added_bytes;
	_Atomic uint64_t short_from, full_from; /* values of that, plus 1; 0 while they are not known */

	/* The keys that a rule has added while memory was short, in this lifetime of its keys and the last. */
	struct memory_share {
		_Atomic uint64_t keys, earlier_keys;
		_Atomic int64_t ends_ns, lifetime_ns;
	} shares[SHARES];
};

/* What the fullest primary has used and may use, times the number of primaries. */
void ps_shares_note_memory(struct memory_shares *memory, uint64_t used_bytes, uint64_t most_bytes, uint32_t nodes);

void ps_shares_note_new_key(struct memory_shares *memory, const struct form *form, int64_t lifetime_ns);

static inline bool memory_is_short(const struct memory_shares *memory)
{
	const uint64_t short_from = atomic_load_explicit(&memory->short_from, memory_order_relaxed);
	return short_from && atomic_load_explicit(&memory->added_bytes, memory_order_relaxed) + 1 >= short_from;
}

/* Returns: how many keys this node may still add for the rule, or SIZE_MAX unless memory is short. */
size_t ps_shares_room(struct memory_shares *memory, const struct form *form);
