/* Makes the changes that end a receipt exactly once, however often and on whichever nodes they are sent
 * (lua/settlement.lua). Each receipt has a few bits in Redis, its marks, and one call both tests and sets them and
 * makes the changes. A receipt that is still open takes no room.
 *
 * In a Cluster the changed keys may be in other shards than the marks. The ending is then first marked as begun. Each
 * of those shards gets its changes together with marks of its own, and the ending is marked as done last. Sending it
 * all again completes what is missing.
 *
 * Each call passes its shard's fence, so nothing is tested against marks that a loss of data may have cleared.
 *
 * A refund outlives a loss in any node's later copy of its key, so its marks must too, even if Redis's answer never
 * arrives. The sender therefore keeps them as in doubt before the call goes out, and after a loss restores them as set.
 * The refund may then be lost, but is never made twice.
 *
 * Every `store` here must be one from penstock_redis_store_on_loop(). */
#pragma once

#include "penstock/store.h"
#include "redis/format/keys.h"

/* A worker picks a random issuer, and numbers its receipts from 0. */
struct receipt_id {
	uint64_t issuer;
	uint32_t serial;
};

enum receipt_mark {
	ENDING_BEGUN = 1,
	ENDING_REFUNDS = 2, /* it gives a charge back whole */
	ENDING_DONE = 4,
};

/* Whether a receipt with the `old` marks can be ended with the `new` ones. */
static inline bool marks_allow(unsigned old, unsigned new)
{
	return !old || !((old & ENDING_DONE) || ((old ^ new) & ENDING_REFUNDS));
}

#define BLOCK_RECEIPTS 64
#define BLOCK_WORDS (BLOCK_RECEIPTS / 16)

/* The marks of receipts with consecutive serials in one shard, four bits to a receipt. It is a stored format. */
struct mark_block {
	uint64_t issuer;
	uint32_t number, shard;
	uint64_t words[BLOCK_WORDS];
};

/* Added to the `shard` of a block whose marks may or may not have been set there. */
#define IN_DOUBT SHARDS

/* Returns: the block that tells whether the receipt has ended, with only these marks in it. */
struct mark_block ps_mark_block_of(struct receipt_id id, unsigned marks);

static inline unsigned marks_in(const struct mark_block *block, struct receipt_id id)
{
	return block->words[id.serial % BLOCK_RECEIPTS / 16] >> id.serial % 16 * 4 & 15;
}

struct settlement_command {
	struct receipt_id id;
	unsigned marks; /* ENDING_BEGUN, perhaps with ENDING_REFUNDS; or 0 to only read the marks */
	int64_t lifetime_ns;
	/* Optional. Calls the store's settle, refund and reset, and those become the settlement's changes.
	 * Returns: false if it failed. */
	bool (*collect)(void *context);
	/* Optional. Redis has these marks, which a loss of its data must not clear. */
	void (*marked)(void *context, const struct mark_block *block);
	/* Optional, for an ending that may give something back. `doubt` keeps marks that are about to be sent
	 * with a change to a hard cap. It returns those that the receipt had in that block, or -1 if it cannot keep
	 * them. `resolve` drops them again, once it is known whether the call ran. */
	int (*doubt)(void *context, const struct mark_block *block);
	void (*resolve)(void *context, const struct mark_block *block);
	/* Optional. A call to Redis has passed its timeout. */
	void (*overdue)(void *context);
	/* Called once, from the loop, and possibly long after the timeout. `found` is the receipt's marks before this
	 * settlement, or -1 if Redis did not answer. If marks_allow() them, the settlement was made. */
	void (*done)(void *context, int found);
	void *context;
};

struct settlement_call;

/* The command is copied. Returns: a handle that lasts until `done`; or NULL, with no `done` to follow, if Redis is down
 * or memory is short. */
struct settlement_call *ps_settlement_send(struct penstock_store *store, const struct settlement_command *command);

bool ps_settlement_needs_restoring(struct penstock_store *store, const struct mark_block *block);

/* Adds marks that Redis may have lost. `done` gets 0 or -1. Returns: as ps_settlement_send. */
struct settlement_call *ps_settlement_restore(struct penstock_store *store, const struct mark_block *block,
                                              int64_t lifetime_ns, void (*done)(void *context, int found),
                                              void *context);

/* No more callbacks follow. Takes NULL. */
void ps_settlement_abandon(struct settlement_call *settlement);

#define FLEET_SECRET_BYTES 32

/* Copies a secret that all the nodes of the fleet have. Returns: false if this node has not learned it yet. */
bool ps_fleet_secret(struct penstock_store *store, unsigned char secret[FLEET_SECRET_BYTES]);
