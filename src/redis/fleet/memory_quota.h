/* Keeps a flood of keys under one rule from using up Redis's memory; the backlog applies the same idea to its entries.
 * Nothing is set aside for a rule. Instead a rule may hold only a multiple of what is still free, so one rule alone can
 * have most of it, and some is always left for the others. Any thread may call these functions. */
#pragma once

#include <stdatomic.h>

#include "redis/fleet/schemas.h"

#define QUOTA_SLOTS 1024 /* indexed by a hash of the rule's name, which outlasts reloads; colliding rules share one */

static inline size_t quota_slot(const struct key_schema *schema)
{
	return (size_t)(schema->name[0] << 8 | schema->name[1]) % QUOTA_SLOTS;
}

/* Zeroed, it treats memory as plentiful. */
struct memory_quota {
	/* Between two readings of Redis's memory, the node counts what it has added, and assumes that every node has
	 * added as much. */
	_Atomic uint64_t added_bytes;
	_Atomic uint64_t short_from, full_from; /* the values of added_bytes + 1 at which it is so; 0 while unknown */

	/* The keys that a rule has added while memory was short, in the current lifetime of its keys and in the one
	 * before. */
	struct rule_usage {
		_Atomic uint64_t keys, earlier_keys;
		_Atomic int64_t ends_ns, lifetime_ns;
	} rules[QUOTA_SLOTS];
};

/* Takes what the fullest primary has used and may use, each times the number of primaries. */
void ps_quota_update(struct memory_quota *memory, uint64_t used_bytes, uint64_t most_bytes, uint32_t nodes);

bool ps_quota_is_short(const struct memory_quota *memory);

void ps_quota_count_key(struct memory_quota *memory, const struct key_schema *schema, int64_t lifetime_ns);

/* Returns: how many keys this node may still add for the rule, or SIZE_MAX unless memory is short. */
size_t ps_quota_keys_left(struct memory_quota *memory, const struct key_schema *schema);
