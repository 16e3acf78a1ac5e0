/* The list, in each copy (copies.h), of what this node itself has done to the key. A node that comes late adds the
 * changes that Redis lacks. The list is short, so changes are joined, in ways that only ever add too much. */
#pragma once

#include "redis/format/fence.h"

#define COPY_CHANGES_MAX 16

/* What this node did to a key within one second, or over a longer time once there are too many. */
struct copy_change {
	struct version version; /* after the last of it */
	int64_t amount;         /* negative for a refund or a reset */
	uint32_t at_s, expires_s;
	uint32_t found; /* a checksum of the value before it */
	bool is_top_up; /* the amount was added to what is left, and not to what is used */
};

/* For a change that was just made. `found` is the value before it. */
struct copy_change ps_copy_change(struct version version, int64_t amount, struct penstock_text found, int64_t now_ms,
                                  int64_t expires_ms);

/* `changes` has room for one more than `most`. Returns: how many there are then. */
size_t ps_copy_changes_add(struct copy_change *changes, size_t count, size_t most, struct copy_change change);
