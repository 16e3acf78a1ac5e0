/* Sends this node's copies to Redis after a loss (lua/restore.lua), a few dozen in each call. Copies that have survived
 * are left out. recovery.c says when, and for which shards. Everything here needs the loop's lock. */
#pragma once

#include "redis/format/keys.h"

struct fleet;
struct restore_call;

struct restorer {
	struct restorer_shard {
		uint64_t place; /* as for ps_copies_walk. It moves on when a call has succeeded */
		bool has_more;
		struct restore_call *out;
	} shards[SHARDS];
	size_t calls_out;
};

/* Starts again with the copies that lie behind a fence. `fence_shard` is 0 on a single primary, where that is all. */
void ps_restorer_begin(struct fleet *fleet, unsigned fence_shard);

/* Sends the next calls, if it `may_send`. Returns: whether all those copies are in Redis. */
bool ps_restorer_advance(struct fleet *fleet, unsigned fence_shard, bool may_send);
