/* Changes that could not be delivered to Redis, kept until they can: refunds, resets, and debts, which are the charges
 * of requests admitted during an outage. Any thread may use it. */
#pragma once

#include <pthread.h>

#include "redis/fleet/copies.h"
#include "redis/format/operation.h"
#include "util/list.h"

#define BACKLOG_MAX 250000 /* about 75 MB. One rule can have four fifths: see redis/fleet/memory_quota.h */
#define BACKLOG_BUCKETS 65536

/* A change to a key that needs no verdict: a refund, an overdraft or a reset. It comes from malloc. */
struct adjustment {
	struct link link;
	struct subject subject;
	struct key_schema schema;
	struct copy_terms copy;
	bool has_mark; /* it refunds one particular charge, so it must not follow the key to another schema */
	struct key local_key;
	int64_t expires_ns; /* on this node's monotonic clock: when it could no longer make a difference */
	struct packed_op op;
	uint64_t only_connection; /* unless 0, it is dropped if the key's primary is on another connection */

	/* Further debts of the key are added to a debt while it is in the backlog. */
	struct adjustment *next_debt;
	uint64_t serial;      /* 0 unless it is a debt */
	int64_t expiry_group; /* debts of a key that would expire at about the same time share one */
	uint64_t amount;
};

struct backlog {
	pthread_mutex_t lock;
	struct link shards[SHARDS][2]; /* the second has those of hard caps, which may have to wait longer */
	struct adjustment *debts[BACKLOG_BUCKETS];
	uint64_t serials;
	atomic_size_t count, counts[QUOTA_SLOTS];
	_Atomic uint64_t dropped;
};

/* The backlog must be zeroed. */
void ps_backlog_init(struct backlog *backlog);
void ps_backlog_destroy(struct backlog *backlog);

static inline size_t backlog_count(struct backlog *backlog)
{
	return atomic_load_explicit(&backlog->count, memory_order_relaxed);
}

static inline size_t backlog_count_of(struct backlog *backlog, const struct key_schema *schema)
{
	return atomic_load_explicit(&backlog->counts[quota_slot(schema)], memory_order_relaxed);
}

/* Returns: how many more adjustments the rule may add. */
size_t ps_backlog_space_left(struct backlog *backlog, const struct key_schema *schema);

bool ps_backlog_has_debt(struct backlog *backlog, struct key local_key, int64_t expiry_group);

/* Takes over the adjustment, and drops it if there is no room. */
void ps_backlog_add(struct backlog *backlog, struct adjustment *adjustment);

/* Adds `debt`, which is copied, to what its key owes in its expiry group, up to `ceiling`.
 * Returns: the serial of the sum, or 0 if there is no room. */
uint64_t ps_backlog_add_debt(struct backlog *backlog, const struct adjustment *debt, uint64_t ceiling);

/* Takes `amount` off a debt, unless it has been delivered. */
void ps_backlog_reduce_debt(struct backlog *backlog, struct key local_key, int64_t expiry_group, uint64_t serial,
                            uint64_t amount);

/* Moves up to `most` of a shard's oldest adjustments to `taken`. */
void ps_backlog_pop(struct backlog *backlog, unsigned shard, bool with_hard_caps, size_t most, struct link *taken);

/* Drops a shard's expired adjustments. */
void ps_backlog_sweep(struct backlog *backlog, unsigned shard, int64_t now_ns);
