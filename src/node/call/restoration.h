/* After a loss of data in Redis, writes back what this node's tables hold: the marks of the receipts that it has ended,
 * so that none is ended twice, and the idempotency records of calls that charged a hard cap. Receipts and hard caps
 * wait until every node has done so (redis/fleet/recovery.h). It runs on the Redis thread. */
#pragma once

#include "redis/fleet/recovery.h"

/* Where a walk over the tables stands. */
struct table_position {
	size_t list; /* 0 for the ended receipts, and then each shard of the idempotency table */
	uint64_t cursor;
};

/* The writes go out in rounds, and a round is repeated if any of them fails. Start zeroed. */
struct call_restoration {
	struct loss_reporter reporter;
	struct penstock_store *store;
	struct table_position round_start, round_end;
	size_t unanswered;
	bool has_failed, must_restart;
	unsigned failed_rounds; /* in a row */
};

/* The `report` of the reporter in a struct call_shared. */
bool ps_call_restoration_report(struct loss_reporter *reporter, struct penstock_store *store, bool from_start);
