/* What a node owes Redis and could not deliver: the charges of requests admitted during an outage, and refunds and
 * resets. Any thread may use it. */
#pragma once

#include <pthread.h>

#include "redis/fleet/memory_quota.h"
#include "redis/format/operation.h"
#include "util/chain.h"

#define BACKLOG_MAX 250000 /* about 75 MB. One rule can have four fifths: see redis/fleet/memory_quota.h */
#define BACKLOG_BUCKETS 65536

/* A change to a key that needs no verdict. It comes from malloc. */
struct adjustment {
	struct chain chain;
	struct subject subject;
	struct form form;
	bool has_mark; /* which means nothing to a key that has been in another form */
	struct key local_key;
	int64_t expires_ns; /* on this node's monotonic clock: when it could no longer make a difference */
	struct packed_ask ask;
	uint64_t only_primary; /* unless 0, it is dropped if the key has another: see ps_client_primary */

	/* A debt grows in place while it is in the backlog. */
	struct adjustment *next_debt;
	uint64_t serial; /* 0 unless it is such a debt */
	int64_t epoch;   /* debts of a key that would expire at about the same time share one */
	uint64_t amount;
};

struct backlog {
	pthread_mutex_t lock;
	struct chain_list shards[SHARDS];
	struct adjustment *debts[BACKLOG_BUCKETS];
	uint64_t serials;
	atomic_size_t count, counts[SHARES];
	_Atomic uint64_t dropped;
};

/* The backlog must be zeroed. */
void ps_backlog_init(struct backlog *backlog);
void ps_backlog_destroy(struct backlog *backlog);

static inline size_t backlog_count(struct backlog *backlog)
{
	return atomic_load_explicit(&backlog->count, memory_order_relaxed);
}

static inline size_t backlog_count_of(struct backlog *backlog, const struct form *form)
{
	return atomic_load_explicit(&backlog->counts[share_index(form)], memory_order_relaxed);
}

/* Returns: how many more the rule may add. */
size_t ps_backlog_room(struct backlog *backlog, const struct form *form);

bool ps_backlog_has_debt(struct backlog *backlog, struct key local_key, int64_t epoch);

/* Takes over the adjustment, and drops it if there is no room. */
void ps_backlog_keep(struct backlog *backlog, struct adjustment *adjustment);

/* Adds `debt`, which is copied, to what its key owes for its epoch, up to `ceiling`.
 * Returns: the serial of the sum, or 0 if there is no room. */
uint64_t ps_backlog_owe(struct backlog *backlog, const struct adjustment *debt, uint64_t ceiling);

/* Takes `amount` off a debt, unless it has been delivered. */
void ps_backlog_forgive(struct backlog *backlog, struct key local_key, int64_t epoch, uint64_t serial, uint64_t amount);

/* Moves up to `most` of a shard's oldest adjustments to `taken`. */
void ps_backlog_take(struct backlog *backlog, unsigned shard, size_t most, struct chain_list *taken);

/* Drops a shard's expired adjustments. */
void ps_backlog_sweep(struct backlog *backlog, unsigned shard, int64_t now_ns);
