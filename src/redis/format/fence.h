/* The fence is a key beside the keys of hard caps: one on a single primary, and one for each shard in a Cluster. A call
 * that may touch a hard cap says what it expects to find there, and does nothing if it finds anything else. So no such
 * call runs between a loss of data and the end of the recovery (redis/fleet/recovery.h). The fence also counts the
 * calls that write, which gives every value a version.
 *
 *   writes  7 bytes  the calls that have written in this epoch
 *   state   1 byte   an enum fence_state
 *   epoch   7 bytes  it rises whenever data may have been lost
 *   server  the rest the run ID of the server process in which the epoch began
 *
 * A call's argument is a byte that says whether it writes, and then the same fields, where `writes` is the least that
 * it accepts. lua/fence.lua is the twin of fence_admits(). */
#pragma once

#include "redis/format/value.h"

#define FENCE_HEAD_BYTES (2 * FIELD_BYTES + 1)
#define FENCE_SERVER_MAX 40
#define FENCE_BYTES_MAX (FENCE_HEAD_BYTES + FENCE_SERVER_MAX)
#define FENCE_ERROR "FENCED the keys are being restored"

enum fence_state {
	FENCE_RESTORING, /* nothing has been written in this epoch, so a newer copy can replace a value */
	FENCE_MERGING,   /* nodes that came late are adding what is missing */
	FENCE_OPEN,
};

/* Orders the values that one key has had. */
struct version {
	uint64_t epoch, writes;
};

static inline bool version_is_after(struct version first, struct version second)
{
	return first.epoch != second.epoch ? first.epoch > second.epoch : first.writes > second.writes;
}

static inline unsigned char *put_version(unsigned char *out, struct version version)
{
	return put_field(put_field(out, version.epoch), version.writes);
}

/* What a call expects. The client adds the server, since only it knows where the call goes. */
struct fence {
	const char *key; /* NULL for a call that has no fence */
	unsigned shard;
	struct version least;
	enum fence_state state;
	bool only_reads;
};

/* Returns: the argument's length. */
static inline size_t put_fence(unsigned char argument[1 + FENCE_BYTES_MAX], const struct fence *fence,
                               const char *server)
{
	argument[0] = !fence->only_reads;
	unsigned char *out = put_field(argument + 1, fence->least.writes);
	*out++ = (unsigned char)fence->state;
	out = mempcpy(put_field(out, fence->least.epoch), server, strnlen(server, FENCE_SERVER_MAX));
	return (size_t)(out - argument);
}

/* Either may be any bytes. */
static inline bool fence_admits(struct penstock_text stored, struct penstock_text argument)
{
	return stored.length >= FENCE_HEAD_BYTES && stored.length <= FENCE_BYTES_MAX &&
	       argument.length == 1 + stored.length &&
	       text_equal(text_from(stored, FIELD_BYTES), text_from(argument, 1 + FIELD_BYTES)) &&
	       wire_get(stored.bytes, FIELD_BYTES) >= wire_get(argument.bytes + 1, FIELD_BYTES);
}
