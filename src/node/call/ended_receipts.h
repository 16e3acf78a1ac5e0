/* The marks of the receipts that this node has ended, in bounded memory, saved in the state file. They decide whether a
 * receipt's local charges have been settled. A node also keeps here a copy of the marks that it has set in Redis, to
 * put them back after a loss. Any thread may use the table. */
#pragma once

#include "redis/store/settlement.h"
#include "rules/persist/state_file.h"

/* In the state file and the journal, a block has this tag in place of the index of a limit. */
#define ENDED_RECEIPTS_TAG 3

/* In place of a shard, for a block that is not a copy of one in Redis. */
#define LOCAL_SHARD UINT32_MAX

static inline struct mark_block local_block_of(struct receipt_id id, unsigned marks)
{
	struct mark_block block = ps_mark_block_of(id, marks);
	block.shard = LOCAL_SHARD;
	return block;
}

struct ended_receipts {
	struct table *table;
	struct clock *clock;
	_Atomic uint64_t changes;
};

/* Start zeroed, and close also after a failure. Returns: 0 or -errno. */
int ps_ended_receipts_open(struct ended_receipts *ended, size_t memory_bytes, struct clock *clock);
void ps_ended_receipts_close(struct ended_receipts *ended);

/* Adds the block's marks, if those that the receipt has there allow its new ones, and writes them to the caller's
 * journal. A block with no marks only takes its room. Returns: the marks that the receipt had, or -ENOSPC. */
int ps_ended_receipts_mark(struct ended_receipts *ended, struct receipt_id id, const struct mark_block *block,
                           int64_t lifetime_ns, struct penstock_caller *caller);

/* Takes back the block's marks. That is not in the journal, so a crash may leave them set. */
void ps_ended_receipts_unmark(struct ended_receipts *ended, const struct mark_block *block);

/* Returns: the receipt's marks in its local block. */
unsigned ps_ended_receipts_find(struct ended_receipts *ended, struct receipt_id id);

/* Visits the next few hundred blocks, with the table locked. Start *cursor at 0. Returns: whether there are more. */
bool ps_ended_receipts_walk(struct ended_receipts *ended, uint64_t *cursor,
                            void (*visit)(void *context, const struct mark_block *block, int64_t lifetime_ns),
                            void *context);

/* As those of a struct state_extension. */
bool ps_ended_receipts_export(struct ended_receipts *ended, struct key_export *export);
int ps_ended_receipts_import(struct ended_receipts *ended, const struct saved_key *saved, size_t list_length);
