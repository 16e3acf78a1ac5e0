/* The idempotency keys of a node that has no Redis: records that expire, in bounded memory, saved in the state file.
 * Any thread may use the table. Each shard has a mutex. */
#pragma once

#include "node/call/idempotency_record.h"
#include "rules/persist/state_file.h"

#define IDEMPOTENCY_SHARDS 8

struct idempotency_table {
	struct table *shards[IDEMPOTENCY_SHARDS];
	struct clock *clock;
	struct state_extension state;
};

/* Start zeroed, and close also after a failure. Returns: 0 or -errno. */
int ps_idempotency_table_open(struct idempotency_table *table, size_t memory_bytes, struct clock *clock);
void ps_idempotency_table_close(struct idempotency_table *table);

/* These three do what the TTL store's claim, put and drop do in Redis. Keys are hashed with the engine's secret, since
 * that is saved beside them. */

/* Stores *record unless the key has one, which is then copied to *record. Returns: 0, -EEXIST or -ENOSPC. */
int ps_idempotency_table_claim(struct idempotency_table *table, struct key key, struct idempotency_record *record,
                               int64_t ttl_ns);
/* Stores the record if there is room, and adds it to the caller's journal. */
void ps_idempotency_table_put(struct idempotency_table *table, struct key key, const struct idempotency_record *record,
                              int64_t ttl_ns, struct penstock_caller *caller);
/* Removes the key's record if it is this claim. */
void ps_idempotency_table_drop(struct idempotency_table *table, struct key key, const struct idempotency_record *claim);
